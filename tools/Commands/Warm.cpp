// `kiln warm`: from models and caches to a bundle.
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>

#include <fmt/ranges.h>

#include "tools/Commands.h"
#include "tools/Support/Elements.h"
#include "tools/Support/Report.h"

namespace kiln::tool {
namespace {

namespace fs = std::filesystem;

struct Work {
  std::map<std::string, std::set<Json>> variants; ///< By target.
  /// By target, the entries of a user's kernels, whose sources are not at hand.
  std::map<std::string, std::set<fs::path>> copies;
  bool hasModel = false;
};

kiln_engine engineOf(const WarmOptions &options) {
  const auto dtype = [](const auto &name) { return name ? dtypeNamed(*name) : kiln_dtype{}; };
  const auto flags = [](const auto &values) {
    uint32_t all = 0;
    for (const auto value : values)
      all |= KILN_FLAG(value);
    return all;
  };
  return {.config_dtype = dtype(options.dtype),
          .query_layouts = flags(options.queryLayouts),
          .key_layouts = flags(options.keyLayouts),
          .page_sizes = options.pageSizes.data(),
          .page_size_count = options.pageSizes.size(),
          .kv_dtype = dtype(options.kvDtype),
          .query_dtype = dtype(options.queryDtype),
          .max_sequences = options.maxSequences,
          .max_tokens = options.maxTokens,
          .max_keys = options.maxKeys,
          .batch_invariant = options.batchInvariant,
          .sometimes_forbidden = options.skipsUnsplit ? 0 : uint32_t{KILN_CHOICE_SPLITS},
          .rotaries = flags(options.rotaries),
          .angle_dtype = dtype(options.angleDtype),
          .merges = true,
          .also = options.also.c_str()};
}

void addModel(Work &work, const fs::path &file, const WarmOptions &options) {
  std::ifstream stream(file);
  if (!stream)
    throw std::runtime_error(fmt::format("{}: {}", file.string(), std::strerror(errno)));
  const std::string config(std::istreambuf_iterator<char>(stream), {});
  kiln_engine engine = engineOf(options);
  engine.config = config.c_str();
  engine.config_name = file.c_str();
  work.hasModel = true;
  for (const std::string &target : options.targets) {
    // All GPUs have the same variants.
    engine.device = {target == "cpu" ? KILN_DEVICE_CPU : KILN_DEVICE_CUDA, 0};
    for (const Json &variant : Json::parse(variants(engine)))
      work.variants[target].insert(variant);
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
        work.variants[target].insert(variant);
      else if (manifest["key"]["target"] == target)
        work.copies[target].insert(entry["path"].get<std::string>());
      else
        fmt::print(stderr,
                   "kiln: warning: {} is left out for {}; `kiln compile` it for that first\n",
                   plain(entry["name"]), target);
    }
  }
}

/// Adds to `entries`, and reports each on stderr as it ends.
void compileAll(Json &entries, const Json &variants, const std::string &target,
                const WarmOptions &options) {
  const auto report = [](void *entries, const kiln_image *compiled, size_t done, size_t total) {
    Json image = describeImage(compiled);
    fmt::print(stderr, "[{}/{}] {} for {}: {}, {:.0f} ms\n", done, total,
               plain(image["manifest"]["variant"]["module"]), plain(image["target"]),
               plain(image["origin"]), image["milliseconds"].get<double>());
    image.erase("manifest");
    static_cast<Json *>(entries)->push_back(image);
  };
  const std::string list = variants.dump();
  const kiln_warm_options warming{.struct_size = sizeof warming,
                                  .bundle = options.bundle.c_str(),
                                  .target = target.c_str(),
                                  .variants = list.c_str(),
                                  .jobs = options.jobs.value_or(0),
                                  .progress = report,
                                  .user = &entries};
  check(kiln_warm(nullptr, &warming));
}

void copyEntry(Json &entries, const fs::path &entry, const fs::path &bundle) {
  const fs::path copy = bundle / entry.filename();
  fs::create_directories(copy);
  if (!fs::equivalent(entry, copy))
    fs::copy(entry, copy, fs::copy_options::overwrite_existing | fs::copy_options::recursive);
  entries.push_back({{"origin", "copied"}, {"path", copy}});
}

/// A user's kernel that was tuned is found by way of its saved choice.
void copyChoices(const std::set<fs::path> &copies, const fs::path &bundle) {
  const Json folder = Json::parse(info())["tuning"];
  std::error_code absent;
  for (const fs::path &file :
       fs::directory_iterator(folder.is_null() ? "" : plain(folder), absent)) {
    const Json choice = Json::parse(std::ifstream(file), nullptr, /*allow_exceptions=*/false);
    const auto isChosen = [&](const fs::path &entry) {
      return entry.filename().string().starts_with(plain(choice["request"]));
    };
    if (choice.contains("request") && std::ranges::any_of(copies, isChosen)) {
      fs::create_directories(bundle / "tuning");
      fs::copy(file, bundle / "tuning", fs::copy_options::overwrite_existing);
    }
  }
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
  if (!work.hasModel && !options.modelFlags.empty())
    fmt::print(stderr, "kiln: warning: {}: such flags apply only to a model, and none is given\n",
               fmt::join(options.modelFlags, ", "));
  for (const std::string &target : options.targets)
    if (!work.variants.contains(target) && !work.copies.contains(target))
      throw std::runtime_error(fmt::format("the sources have no kernel for {}", target));

  Json entries = Json::array();
  for (const auto &[target, variants] : work.variants)
    compileAll(entries, variants, target, options);
  for (const auto &[target, copies] : work.copies) {
    for (const fs::path &entry : copies)
      copyEntry(entries, entry, options.bundle);
    copyChoices(copies, options.bundle);
  }
  if (json)
    return printJson({{"bundle", options.bundle}, {"entries", entries}});
  printRow("bundle", "{}", options.bundle);
  const uint64_t compiled = std::ranges::count_if(
      entries, [](const Json &entry) { return entry["origin"] == "compiled"; });
  printRow("kernels", "{}, of which {} were compiled now", entries.size(), compiled);
  if (kiln_compile_count() > compiled)
    printRow("added", "{} more, which the same calls may need", kiln_compile_count() - compiled);
}

} // namespace kiln::tool
