// <kiln/serving.h>
#include "runtime/Api/Boundary.h"
#include "runtime/Attention/Plans/Append.h"
#include "runtime/Attention/Plans/Forward.h"
#include "runtime/Attention/Plans/Indexer.h"
#include "runtime/Attention/Plans/Merge.h"
#include "runtime/Warm/Model.h"
#include "runtime/Warm/Variations.h"
#include "runtime/Warm/Warm.h"

struct kiln_append_plan : kiln::attention::AppendPlan {
  using AppendPlan::AppendPlan;
};

struct kiln_merge_plan : kiln::attention::MergePlan {
  using MergePlan::MergePlan;
};

struct kiln_index_plan : kiln::attention::IndexPlan {
  using IndexPlan::IndexPlan;
};

using namespace kiln;
using Json = nlohmann::json;

namespace {

template <typename T>
std::span<const T> listed(const T *first, size_t count, const char *name) {
  return {count == 0 ? first : nonNull(first, name), count};
}

warm::Needs needsOf(const kiln_engine &given) {
  warm::Engine engine{given};
  for (const int32_t size : listed(given.page_sizes, given.page_size_count, "page_sizes"))
    engine.pageSizes.push_back(size);
  std::vector<warm::Layer> layers;
  if (given.config)
    layers = warm::readModel(given.config, given.config_name ? given.config_name : "config",
                             given.config_dtype);
  else if (given.layer_count == 0)
    refuse("layers: there are none, and no config");
  for (const kiln_layer *each : listed(given.layers, given.layer_count, "layers")) {
    const kiln_layer layer = sized(each, "layers");
    layers.push_back({attention::Values::of(sized(layer.options, "a layer's options")), layer.heads,
                      layer.kv_heads, layer.key_layouts});
  }
  return warm::findNeeds(warm::withVariations(layers, given.also ? given.also : ""), engine);
}

attention::Module moduleOf(Json variant) {
  if (!variant.is_object() || !variant["module"].is_string() || !variant["constants"].is_object())
    refuse(R"(variant: expected a "module" and its "constants")");
  const Json sources = variant.value("sources", Json::object());
  if (!sources.is_object() || !std::ranges::all_of(sources, std::mem_fn(&Json::is_string)))
    refuse(R"(variant: its "sources" must be an object of texts)");
  return {variant["module"], variant["constants"], sources};
}

std::vector<attention::Module> modulesOf(const char *variants) {
  const Json list = Json::parse(variants ? variants : "[]", nullptr, /*allow_exceptions=*/false);
  if (!list.is_array())
    refuse("variants: expected a JSON list");
  std::vector<attention::Module> modules;
  std::ranges::transform(list, std::back_inserter(modules), moduleOf);
  return modules;
}

} // namespace

kiln_status kiln_append_plan_create(const kiln_append_options *options, kiln_append_plan **plan) {
  return create(plan, "plan", [&] { return new kiln_append_plan(sized(options, "options")); });
}

void kiln_append_plan_destroy(kiln_append_plan *plan) { delete plan; }

kiln_status kiln_append_plan_run(const kiln_append_plan *plan,
                                 const kiln_append_arguments *arguments,
                                 const kiln_launch_options *options) {
  return guard(
      [&] { nonNull(plan, "plan")->run(sized(arguments, "arguments"), launchOptions(options)); });
}

kiln_status kiln_append_plan_variants(const kiln_append_options *options, char **json) {
  return create(json, "json", [&] {
    return newString(Json::array({kiln_append_plan::module(sized(options, "options"))}));
  });
}

kiln_status kiln_merge_plan_create(const kiln_merge_options *options, kiln_merge_plan **plan) {
  return create(plan, "plan", [&] { return new kiln_merge_plan(sized(options, "options")); });
}

void kiln_merge_plan_destroy(kiln_merge_plan *plan) { delete plan; }

kiln_status kiln_merge_plan_run(const kiln_merge_plan *plan, const kiln_merge_arguments *arguments,
                                const kiln_launch_options *options) {
  return guard(
      [&] { nonNull(plan, "plan")->run(sized(arguments, "arguments"), launchOptions(options)); });
}

kiln_status kiln_merge_plan_variants(const kiln_merge_options *options, char **json) {
  return create(json, "json", [&] {
    return newString(Json::array({kiln_merge_plan::module(sized(options, "options"))}));
  });
}

kiln_status kiln_index_plan_create(const kiln_index_options *options, kiln_index_plan **plan) {
  return create(plan, "plan", [&] { return new kiln_index_plan(sized(options, "options")); });
}

void kiln_index_plan_destroy(kiln_index_plan *plan) { delete plan; }

kiln_status kiln_index_plan_run(const kiln_index_plan *plan, const kiln_index_arguments *arguments,
                                const kiln_launch_options *options) {
  return guard(
      [&] { nonNull(plan, "plan")->run(sized(arguments, "arguments"), launchOptions(options)); });
}

kiln_status kiln_index_plan_variants(const kiln_index_options *options, char **json) {
  return create(json, "json",
                [&] { return newString(kiln_index_plan::modules(sized(options, "options"))); });
}

kiln_status kiln_plan_variants(const kiln_plan_options *options, char **json) {
  return create(json, "json", [&] {
    const attention::Options stated(attention::Values::of(sized(options, "options")));
    return newString(attention::ForwardPlan::modules(stated.compiled));
  });
}

kiln_status kiln_engine_variants(const kiln_engine *engine, char **json) {
  return create(json, "json",
                [&] { return newString(needsOf(sized(engine, "engine")).modules()); });
}

kiln_status kiln_warm(const kiln_engine *engine, const kiln_warm_options *given) {
  return guard([&] {
    const kiln_warm_options options = given ? sized(given, "options") : kiln_warm_options{};
    if (!options.bundle) {
      if (options.target || options.variants)
        refuse("{}: it needs a bundle", options.target ? "target" : "variants");
      const kiln_engine described = sized(engine, "engine");
      return warm::load(needsOf(described), described.device, options);
    }
    const Target target = targetNamed(nonNull(options.target, "target"), "target");
    std::vector modules = modulesOf(options.variants);
    if (engine || !options.variants) {
      kiln_engine described = sized(engine, "engine");
      described.device = {target.deviceType, 0};
      std::ranges::copy(needsOf(described).modules(), std::back_inserter(modules));
    }
    warm::fillBundle(modules, target.name, options);
  });
}

kiln_status kiln_bundle_add(const char *folder, const char *variant, const char *target,
                            kiln_image **image) {
  return create(image, "image", [&] {
    const attention::Module module = moduleOf(parseObject(nonNull(variant, "variant"), "variant"));
    const std::string_view name = targetNamed(nonNull(target, "target"), "target").name;
    return new kiln_image(warm::addWithSuccessors(module, name, nonNull(folder, "folder")));
  });
}
