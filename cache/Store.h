// The cache on disk: one folder for each entry, with manifest.json and the image's files.
#pragma once

#include <filesystem>
#include <optional>

#include "cache/Entry.h"

namespace kiln {

/// What `Store::trim` and `Store::prune` did.
struct Trimmed {
  std::vector<std::string> removed;
  uintmax_t bytesLeft = 0;
};

/// Any number of processes may share a folder. A new entry appears by rename, and every read checks
/// every byte, so whatever happens to an entry is only a miss. A store deletes and replaces only
/// files with the names that it writes, and never through a link.
class Store {
public:
  explicit Store(std::filesystem::path folder) : folder(std::move(folder)) {}

  /// Of several builds' entries that the key accepts, the one that was compiled last.
  std::optional<Entry> find(const Key &key) const;
  /// Removes the others that the key accepts, so that it finds `kept`.
  void removeRivals(const Key &key, const Entry &kept) const;

  /// Mends a damaged entry of that name, and leaves an intact one. Throws `std::system_error`.
  void publish(const Entry &entry) const;

  /// Marks the entry as just used. False if a file of it is missing; does not read them.
  bool refresh(const Entry &entry) const;

  /// Removes the least recently used entries, other than `spared`, until the rest fit in `limit`
  /// bytes; and the drafts of writers that died.
  Trimmed trim(uintmax_t limit, std::string_view spared = {}) const;
  /// The same, after removing those that are damaged.
  Trimmed prune(uintmax_t limit) const;

  std::filesystem::path pathOf(const Entry &entry) const { return pathOf(entry.name); }
  std::filesystem::path pathOf(const std::string &name) const { return folder / name; }

  /// Each entry's "name", "path", "bytes" and "manifest", which is null if it is damaged.
  nlohmann::json list() const;

  std::vector<std::string> entryNames(std::string_view prefix = {}) const;
  /// Nothing if it is absent or damaged.
  std::optional<Entry> read(const std::string &name) const;

private:
  std::filesystem::path folder;
};

} // namespace kiln
