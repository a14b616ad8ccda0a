#include "cache/Store.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <regex>

#include <fmt/format.h>

#include "cache/Files.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::string_view kDraftPrefix = ".draft-";
/// Writing one takes milliseconds. The rest allows for machines whose clocks differ.
constexpr std::chrono::hours kDraftLifetime{1};

// Made once, while loading: making one writes to tables that all threads share.
const std::regex kDraftName(R"(\.draft-[0-9a-f]{16})");
const std::regex kEntryName(R"(\w*-\w+-[0-9a-f]{16}-[0-9a-f]{8})");

/// In order. Empty if the folder is not there, or no longer.
std::vector<std::string> namesIn(const fs::path &folder, std::string_view prefix,
                                 const std::regex &pattern) {
  std::vector<std::string> names;
  // Not a directory_iterator, which takes apart the path of every name that it passes.
  const std::unique_ptr<DIR, int (*)(DIR *)> listing(opendir(folder.c_str()), closedir);
  while (const dirent *found = listing ? readdir(listing.get()) : nullptr)
    if (std::string_view(found->d_name).starts_with(prefix) &&
        std::regex_match(found->d_name, pattern))
      names.emplace_back(found->d_name);
  std::ranges::sort(names);
  return names;
}

bool isFile(const fs::path &path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

Json keyFieldsOf(const Entry &entry) { return Json::parse(entry.manifest).at("key"); }

/// A link to a folder is none.
bool isFolder(const fs::path &path) {
  std::error_code ignored;
  return fs::is_directory(fs::symlink_status(path, ignored));
}

fs::file_time_type lastUseOf(const fs::path &entry) {
  std::error_code ignored;
  return fs::last_write_time(entry, ignored);
}

uintmax_t bytesOf(const fs::path &entry) {
  uintmax_t total = 0;
  for (const std::string_view file : kEntryFiles) {
    std::error_code error;
    const uintmax_t bytes = fs::file_size(entry / file, error);
    total += error ? 0 : bytes;
  }
  return total;
}

bool hasOwnFiles(const fs::path &entry) {
  return std::ranges::any_of(kEntryFiles, [&](auto file) { return isFile(entry / file); });
}

/// The folder stays if someone else has put a file in it. Returns whether Kiln's own are gone.
bool removeOwnFiles(const fs::path &entry) {
  if (isFolder(entry)) {
    for (const std::string_view file : kEntryFiles)
      unlink((entry / file).c_str());
    rmdir(entry.c_str());
  }
  return !hasOwnFiles(entry);
}

/// A hidden folder in which an entry is written. Whatever is left of it is removed.
class Draft {
public:
  explicit Draft(const fs::path &cache)
      : path(cache / fmt::format("{}{:08x}{:08x}", kDraftPrefix, std::random_device()(),
                                 std::random_device()())) {
    fs::create_directories(path);
  }
  Draft(const Draft &) = delete;
  Draft &operator=(const Draft &) = delete;
  ~Draft() { removeOwnFiles(path); }

  void write(const std::string &file, std::string_view content) {
    if (std::ranges::count(kEntryFiles, file) == 0)
      throw std::system_error(std::make_error_code(std::errc::invalid_argument), file);
    writeFile(path / file, content);
    written.push_back(file);
  }

  std::error_code moveWhole(const fs::path &entry) const {
    std::error_code error;
    fs::rename(path, entry, error);
    return error;
  }

  /// Into a folder that is already there, and may hold files that are not Kiln's.
  std::error_code moveEachFile(const fs::path &entry) const {
    std::error_code error;
    for (auto file = written.begin(); file != written.end() && !error; ++file)
      fs::rename(path / *file, entry / *file, error);
    return error;
  }

private:
  fs::path path;
  std::vector<std::string> written;
};

} // namespace

std::optional<Entry> Store::read(const std::string &name) const {
  return readEntry(name, [&](const std::string &file) {
    // Reading a pipe or a device might never end.
    return isFile(pathOf(name) / file) ? readFile(pathOf(name) / file) : std::string();
  });
}

std::optional<Entry> Store::find(const Key &key) const {
  std::optional<Entry> newest;
  for (const std::string &name :
       key.hasCompiler() ? std::vector{key.entryName()} : entryNames(key.requestName())) {
    auto entry = read(name);
    if (entry && key.accepts(keyFieldsOf(*entry)) &&
        (!newest || entry->compiledAt > newest->compiledAt))
      newest = std::move(entry);
  }
  return newest;
}

void Store::removeRivals(const Key &key, const Entry &kept) const {
  for (const std::string &name : entryNames(key.requestName()))
    if (const auto rival = name == kept.name ? std::nullopt : read(name);
        rival && key.accepts(keyFieldsOf(*rival)))
      removeOwnFiles(pathOf(name));
}

void Store::publish(const Entry &entry) const {
  Draft draft(folder);
  for (const auto &[name, content] : entry.image.files)
    draft.write(name, content);
  draft.write(kManifest, entry.manifest);

  std::error_code error = draft.moveWhole(pathOf(entry));
  if (!error || read(entry.name))
    return;
  // The errors decide, since a second look might find what another process has put there by now.
  if (error == std::errc::directory_not_empty || error == std::errc::file_exists)
    error = draft.moveEachFile(pathOf(entry));
  const bool evicted = error == std::errc::no_such_file_or_directory;
  if (error && !evicted)
    throw std::system_error(error, "cannot replace " + pathOf(entry).string());
}

bool Store::refresh(const Entry &entry) const {
  const fs::path path = pathOf(entry);
  utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
  return isFile(path / kManifest) && std::ranges::all_of(entry.image.files, [&](const auto &file) {
           return isFile(path / file.first);
         });
}

Trimmed Store::trim(uintmax_t limit, std::string_view spared) const {
  for (const std::string &name : namesIn(folder, kDraftPrefix, kDraftName))
    if (lastUseOf(folder / name) < fs::file_time_type::clock::now() - kDraftLifetime)
      removeOwnFiles(folder / name);

  Trimmed trimmed;
  std::vector<std::tuple<fs::file_time_type, std::string, uintmax_t>> entries;
  for (const std::string &name : entryNames()) {
    const uintmax_t bytes = bytesOf(pathOf(name));
    entries.emplace_back(lastUseOf(pathOf(name)), name, bytes);
    trimmed.bytesLeft += bytes;
  }
  std::ranges::sort(entries);
  for (const auto &[lastUse, name, bytes] : entries) {
    if (trimmed.bytesLeft > limit && name != spared && removeOwnFiles(pathOf(name))) {
      trimmed.removed.push_back(name);
      trimmed.bytesLeft -= bytes;
    }
  }
  return trimmed;
}

Trimmed Store::prune(uintmax_t limit) const {
  std::vector<std::string> damaged;
  for (const std::string &name : entryNames())
    if (!read(name) && removeOwnFiles(pathOf(name)))
      damaged.push_back(name);
  Trimmed trimmed = trim(limit);
  trimmed.removed.insert(trimmed.removed.begin(), damaged.begin(), damaged.end());
  return trimmed;
}

std::vector<std::string> Store::entryNames(std::string_view prefix) const {
  std::vector<std::string> names = namesIn(folder, prefix, kEntryName);
  std::erase_if(names, [&](const std::string &name) { return !hasOwnFiles(pathOf(name)); });
  return names;
}

Json Store::list() const {
  Json entries = Json::array();
  for (const std::string &name : entryNames()) {
    const auto entry = read(name);
    entries.push_back({{"name", name},
                       {"path", pathOf(name)},
                       {"bytes", bytesOf(pathOf(name))},
                       {"manifest", entry ? Json::parse(entry->manifest) : Json()}});
  }
  return entries;
}

} // namespace kiln
