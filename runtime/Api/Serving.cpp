// <kiln/serving.h>
#include "runtime/Api/Boundary.h"
#include "runtime/Attention/Migration.h"
#include "runtime/Attention/Plans/Append.h"
#include "runtime/Attention/Plans/Forward.h"
#include "runtime/Attention/Plans/Merge.h"

struct kiln_append_plan : kiln::attention::AppendPlan {
  using AppendPlan::AppendPlan;
};

struct kiln_merge_plan : kiln::attention::MergePlan {
  using MergePlan::MergePlan;
};

using namespace kiln;
using Json = nlohmann::json;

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

kiln_status kiln_plan_variants(const kiln_plan_options *options, char **json) {
  return create(json, "json", [&] {
    const attention::Options stated(attention::Values::of(sized(options, "options")));
    return newString(attention::ForwardPlan::modules(stated.compiled));
  });
}

kiln_status kiln_bundle_add(const char *folder, const char *variant, const char *target,
                            kiln_image **image) {
  return create(image, "image", [&] {
    Json given = parseObject(nonNull(variant, "variant"), "variant");
    if (!given["module"].is_string() || !given["constants"].is_object())
      refuse(R"(variant: expected a "module" and its "constants")");
    const Json sources = given.value("sources", Json::object());
    if (!sources.is_object() || !std::ranges::all_of(sources, std::mem_fn(&Json::is_string)))
      refuse(R"(variant: its "sources" must be an object of texts)");
    const std::string_view name = targetNamed(nonNull(target, "target"), "target").name;
    std::vector<kiln_image> added;
    for (const auto &each : attention::successorsOf({given["module"], given["constants"], sources}))
      added.push_back(attention::addModuleToBundle(each, name, nonNull(folder, "folder")));
    return new kiln_image(added.front());
  });
}
