// `kiln warm`: from models and caches to a bundle.
#include <atomic>
#include <future>
#include <mutex>

#include "tools/Elements.h"
#include "tools/Processors.h"
#include "tools/Warm/Variants.h"

namespace kiln::tool {
namespace {

namespace fs = std::filesystem;

struct Work {
  bool hasAnyFor(const std::string &target) const {
    const auto isFor = [&](const auto &job) { return job.first == target; };
    return std::ranges::any_of(compiles, isFor) || std::ranges::any_of(copies, isFor);
  }

  std::set<std::pair<std::string, Json>> compiles; ///< Each a target and a variant.
  /// Each a target and an entry of a user's kernel, whose sources are not at hand.
  std::set<std::pair<std::string, fs::path>> copies;
  bool hasModel = false;
};

void addModel(Work &work, const fs::path &file, const WarmOptions &options) {
  const Model model =
      readModel(file, options.dtype ? std::optional(dtypeNamed(*options.dtype)) : std::nullopt);
  work.hasModel = true;
  for (const auto &[type, numbers] : model.unknown)
    fmt::print(stderr,
               "kiln: warning: {}: the layers {} are of the type {}, whose kernels are not known; "
               "add them from the cache of a real run\n",
               file.string(), fmt::join(numbers, ", "), type);
  for (const std::string &target : options.targets) {
    // All GPUs have the same variants.
    const kiln_device device{target == "cpu" ? KILN_DEVICE_CPU : KILN_DEVICE_CUDA, 0};
    for (const Json &variant : variantsFor(model, options, device))
      work.compiles.emplace(target, variant);
  }
}

void addCache(Work &work, const fs::path &folder, const WarmOptions &options) {
  check(kiln_configure("KILN_CACHE_DIR", folder.c_str()));
  const Json entries = Json::parse(cacheList());
  check(kiln_configure("KILN_CACHE_DIR", nullptr));
  if (entries.empty())
    throw std::runtime_error(
        fmt::format("{}: it has no config.json, and no cache entry", folder.string()));

  for (const Json &entry : entries) {
    const Json &manifest = entry["manifest"];
    if (manifest.is_null())
      throw std::runtime_error(
          fmt::format("{} is damaged; delete it, and run its call again", plain(entry["path"])));
    for (const std::string &target : options.targets) {
      if (const Json variant = manifest.value("variant", Json()); !variant.is_null())
        work.compiles.emplace(target, variant);
      else if (manifest["key"]["target"] == target)
        work.copies.emplace(target, entry["path"].get<std::string>());
      else
        fmt::print(stderr,
                   "kiln: warning: {} is left out for {}; `kiln compile` it for that first\n",
                   plain(entry["name"]), target);
    }
  }
}

/// Reports each on stderr as it ends. After a failure no more are started.
Json compileAll(const Work &work, const WarmOptions &options) {
  const std::vector jobs(work.compiles.begin(), work.compiles.end());
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  Json entries = Json::array();
  const auto serve = [&] {
    for (size_t index = 0; (index = next++) < jobs.size();) {
      const auto &[target, variant] = jobs[index];
      try {
        Json image = describeImage(
            addToBundle(options.bundle.c_str(), variant.dump().c_str(), target.c_str()).get());
        image.erase("manifest");
        const std::scoped_lock lock(mutex);
        entries.push_back(image);
        fmt::print(stderr, "[{}/{}] {} for {}: {}, {:.0f} ms\n", entries.size(), jobs.size(),
                   plain(variant["module"]), target, plain(image["origin"]),
                   image["milliseconds"].get<double>());
      } catch (...) {
        next = jobs.size();
        throw;
      }
    }
  };

  std::vector<std::future<void>> workers(options.jobs.value_or(processorCount()));
  for (auto &worker : workers)
    worker = std::async(std::launch::async, serve);
  for (auto &worker : workers)
    worker.get();
  return entries;
}

} // namespace

void warm(const WarmOptions &options, bool json) {
  Work work;
  for (const fs::path source : options.sources) {
    if (!fs::is_directory(source))
      addModel(work, source, options);
    else if (fs::exists(source / "config.json"))
      addModel(work, source / "config.json", options);
    else
      addCache(work, source, options);
  }
  if (!work.hasModel && (options.dtype || options.kvDtype || options.batchInvariant ||
                         options.pageSizes != WarmOptions().pageSizes))
    fmt::print(stderr, "kiln: warning: --dtype, --kv-dtype, --page-size and --batch-invariant "
                       "apply only to a model, and none is given\n");
  for (const std::string &target : options.targets)
    if (!work.hasAnyFor(target))
      throw std::runtime_error(fmt::format("the sources have no kernel for {}", target));

  Json entries = compileAll(work, options);
  for (const auto &[target, entry] : work.copies) {
    const fs::path copy = options.bundle / entry.filename();
    fs::create_directories(copy);
    if (!fs::equivalent(entry, copy))
      fs::copy(entry, copy, fs::copy_options::overwrite_existing | fs::copy_options::recursive);
    entries.push_back({{"origin", "copied"}, {"path", copy}});
  }
  if (json)
    return printJson({{"bundle", options.bundle}, {"entries", entries}});
  printRow("bundle", "{}", options.bundle);
  printRow("kernels", "{}, of which {} were compiled now", entries.size(), kiln_compile_count());
}

} // namespace kiln::tool
