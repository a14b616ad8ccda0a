// The cache's folder as the settings choose it. Nothing that is wrong with it fails a call.
#pragma once

#include "cache/Store.h"

namespace kiln {

/// KILN_CACHE_DIR, or "kiln" in the XDG cache home. Empty if the user has no home.
std::filesystem::path cacheFolder();

/// The bytes in a size such as "500M" or "2.5 GiB". An error calls it `name`.
uintmax_t parseSize(std::string_view text, std::string_view name);

/// KILN_CACHE_MAX_SIZE, in bytes.
uintmax_t cacheLimit();

class DiskCache {
public:
  /// Reads the entry, or else has `compile` make it while other processes that want it wait.
  Entry findOrCompile(const Key &key, const std::function<Entry()> &compile) const;

  /// Sees that the entry is on disk, and returns its path there, which is empty if it cannot be.
  std::filesystem::path keep(const Entry &entry) const;

private:
  bool write(const Entry &entry) const;

  std::filesystem::path folder = cacheFolder();
  uintmax_t limit = cacheLimit();
  Store store{folder};
};

} // namespace kiln
