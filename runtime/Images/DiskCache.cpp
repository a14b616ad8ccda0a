#include "runtime/Images/DiskCache.h"

#include <sys/stat.h>

#include <cmath>
#include <mutex>
#include <regex>
#include <set>

#include "cache/CompileLock.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/Log.h"
#include "runtime/Support/PerProcess.h"
#include "runtime/Support/Settings.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kDefaultLimit = 5'000'000'000;
const std::regex kSize(R"((\d{1,18})(?:\.(\d{1,9}))? *(?:([KMGT])(i?))?B?)", std::regex::icase);

class UnwritableFolders {
public:
  void warnOnce(const fs::path &folder, std::string_view problem) {
    const std::scoped_lock lock(mutex);
    if (known.insert(folder).second)
      log(LogLevel::Warning,
          fmt::format(
              "the cache cannot be written, so kernels are kept in memory only; set {} ({})",
              kCacheDir.name, problem));
  }

private:
  std::mutex mutex;
  std::set<fs::path> known;
};

/// Entries are code that Kiln runs. A folder that is there already keeps its permissions.
void makePrivateFolder(const fs::path &folder) {
  std::error_code reportedOnWriting;
  fs::create_directories((folder / "").parent_path().parent_path(), reportedOnWriting);
  mkdir(folder.c_str(), S_IRWXU);
}

} // namespace

fs::path cacheFolder() { return folderOf(kCacheDir, "XDG_CACHE_HOME", ".cache", "kiln"); }

uintmax_t parseSize(std::string_view text, std::string_view name) {
  std::match_results<std::string_view::const_iterator> parts;
  if (!std::regex_match(text.begin(), text.end(), parts, kSize))
    refuse("{}: expected a size such as 500M or 2.5GiB, got '{}'", name, text);
  // The digits are read without their point, which depends on the host's locale.
  const double count = std::stod(parts.str(1) + parts.str(2)) / std::pow(10, parts.length(2));
  const size_t power =
      parts[3].matched ? std::string_view("KMGTkmgt").find(parts.str(3)) % 4 + 1 : 0;
  return std::llround(std::min(count * std::pow(parts.length(4) > 0 ? 1024 : 1000, power), 1e18));
}

uintmax_t cacheLimit() {
  const std::string chosen = kCacheMaxSize.value();
  return chosen.empty() ? kDefaultLimit : parseSize(chosen, kCacheMaxSize.name);
}

Entry DiskCache::findOrCompile(const Key &key, const std::function<Entry()> &compile) const {
  if (folder.empty())
    return compile();
  if (auto stored = store.find(key))
    return std::move(*stored);

  makePrivateFolder(folder);
  const CompileLock lock(folder, key.entryName());
  if (auto stored = store.find(key))
    return std::move(*stored);
  Entry entry = compile();
  write(entry);
  return entry;
}

fs::path DiskCache::keep(const Entry &entry) const {
  if (folder.empty())
    perProcess<UnwritableFolders>().warnOnce(folder, "there is no home folder");
  else if (store.refresh(entry) || write(entry))
    return store.pathOf(entry);
  return {};
}

bool DiskCache::write(const Entry &entry) const try {
  makePrivateFolder(folder);
  store.publish(entry);
  store.trim(limit, entry.name);
  return true;
} catch (const std::system_error &error) {
  perProcess<UnwritableFolders>().warnOnce(folder, error.what());
  return false;
}

} // namespace kiln
