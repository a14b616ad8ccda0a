#include "runtime/Images/Images.h"

#include <chrono>
#include <mutex>
#include <utility>

#include "runtime/Images/Compiler.h"
#include "runtime/Images/DiskCache.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/Log.h"
#include "runtime/Support/PerProcess.h"
#include "runtime/Support/Recent.h"
#include "runtime/Support/Settings.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

thread_local bool frozenHere = false;

class Memory {
public:
  struct Slot {
    std::mutex mutex; ///< Held while the entry is read, compiled or written.
    std::optional<Entry> entry;
  };

  std::shared_ptr<Slot> slot(const std::string &name) {
    const std::scoped_lock lock(mutex);
    return slots[name];
  }

private:
  std::mutex mutex;
  Recent<Slot> slots;
};

/// Looks in memory, and otherwise has `find` give the entry and set the image's origin. `locate`
/// gives its path.
kiln_image obtain(const Request &request, const std::string &name, auto find, auto locate) {
  const auto start = std::chrono::steady_clock::now();
  kiln_image image{.target = request.target};
  const std::shared_ptr slot = perProcess<Memory>().slot(name);
  const std::scoped_lock lock(slot->mutex);
  if (!slot->entry) {
    if (frozenHere)
      fail(KILN_ERROR_COLD,
           "{} is not loaded yet, and planning is frozen; make the same call once beforehand",
           request.module);
    slot->entry = find(image.origin);
    // Only a kernel's author can act on these.
    const LogLevel level = request.variant.is_null() ? LogLevel::Warning : LogLevel::Info;
    for (const std::string &warning : slot->entry->image.warnings)
      log(level, fmt::format("{}: {}", slot->entry->name, warning));
  }
  image.entry = {slot, &*slot->entry};
  image.path = locate(*image.entry);
  image.milliseconds =
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  log(LogLevel::Info, fmt::format("{}: {}, {:.1f} ms", image.entry->name,
                                  kiln_origin_name(image.origin), image.milliseconds));
  return image;
}

kiln_image fromCache(const Request &request) {
  const Compiler compiler(targetNamed(request.target, "target"));
  const Key key(request, compiler.builds);
  const DiskCache disk;
  const auto find = [&](kiln_origin &origin) {
    origin = KILN_ORIGIN_DISK;
    return disk.findOrCompile(key, [&] {
      origin = KILN_ORIGIN_COMPILED;
      return makeEntry(key, compiler.compile(request), request.variant);
    });
  };
  return obtain(request, key.entryName(), find,
                [&](const Entry &entry) { return disk.keep(entry); });
}

Key keyForAnyBuild(const Request &request) {
  return {request, anyBuild(targetNamed(request.target, "target"))};
}

kiln_image fromBundle(const Request &request, const fs::path &folder) {
  const Key key = keyForAnyBuild(request);
  const Store bundle(folder);
  const auto find = [&](kiln_origin &origin) {
    origin = KILN_ORIGIN_BUNDLE;
    if (auto stored = bundle.find(key))
      return std::move(*stored);
    if (!fs::is_directory(folder))
      fail(KILN_ERROR_COLD, "{}: there is no folder {}", kBundle.name, folder.string());
    fail(
        KILN_ERROR_COLD,
        "the bundle {0} has no intact {1} for {2} from Kiln {3}{4} with the constants {5}. Run "
        "once without {6}, and then add what that compiled: kiln warm CACHE --target {2} --out {0}",
        folder.string(), request.module, request.target, kiln_version(),
        request.target == kCpuTarget.name ? " on this processor" : "", toText(request.constants),
        kBundle.name);
  };
  return obtain(request, folder / key.entryName(), find,
                [&](const Entry &entry) { return bundle.pathOf(entry); });
}

} // namespace

kiln_image obtainImage(const Request &request) {
  const fs::path bundle = kBundle.value();
  return bundle.empty() ? fromCache(request) : fromBundle(request, fs::absolute(bundle));
}

Image compileQuietly(const Request &request) {
  const Compiler compiler(targetNamed(request.target, "target"));
  const Key key(request, compiler.builds);
  const auto compile = [&] { return makeEntry(key, compiler.compile(request), request.variant); };
  return DiskCache().findOrCompile(key, compile).image;
}

kiln_image addToBundle(const Request &request, const fs::path &bundle) {
  kiln_image image = fromCache(request);
  const Store store(bundle);
  try {
    store.publish(*image.entry);
  } catch (const std::system_error &error) {
    fail(KILN_ERROR_FILE, "cannot write the bundle {}: {}", bundle.string(),
         error.code().message());
  }
  store.removeRivals(keyForAnyBuild(request), *image.entry);
  image.path = store.pathOf(*image.entry);
  return image;
}

bool freeze(bool frozen) { return std::exchange(frozenHere, frozen); }

bool isFrozen() { return frozenHere; }

} // namespace kiln
