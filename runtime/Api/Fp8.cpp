// <kiln/fp8.h>
#include "cache/Fp8Report.h"
#include "runtime/Api/Boundary.h"
#include "runtime/Attention/Plans/Quantize.h"
#include "runtime/Attention/Plans/Training.h"
#include "runtime/Images/DiskCache.h"

struct kiln_quantize_plan : kiln::attention::QuantizePlan {
  using QuantizePlan::QuantizePlan;
};

struct kiln_fp8_training_plan : kiln::attention::TrainingPlan {
  using TrainingPlan::TrainingPlan;
};

using namespace kiln;

kiln_status kiln_quantize_plan_create(const kiln_quantize_options *options,
                                      kiln_quantize_plan **plan) {
  return create(plan, "plan", [&] { return new kiln_quantize_plan(sized(options, "options")); });
}

void kiln_quantize_plan_destroy(kiln_quantize_plan *plan) { delete plan; }

size_t kiln_quantize_plan_workspace_bytes(const kiln_quantize_plan *plan) {
  return plan->launcher().workspaceBytes();
}

kiln_status kiln_quantize_plan_run(const kiln_quantize_plan *plan,
                                   const kiln_quantize_arguments *arguments,
                                   const kiln_launch_options *options) {
  return guard(
      [&] { nonNull(plan, "plan")->run(sized(arguments, "arguments"), launchOptions(options)); });
}

kiln_status kiln_fp8_training_plan_create(const kiln_fp8_training_options *options,
                                          kiln_fp8_training_plan **plan) {
  return create(plan, "plan",
                [&] { return new kiln_fp8_training_plan(sized(options, "options")); });
}

void kiln_fp8_training_plan_destroy(kiln_fp8_training_plan *plan) { delete plan; }

size_t kiln_fp8_training_plan_workspace_bytes(const kiln_fp8_training_plan *plan, int64_t tokens,
                                              int64_t heads) {
  return plan->workspaceBytes(tokens, heads);
}

kiln_status kiln_fp8_training_plan_run(const kiln_fp8_training_plan *plan,
                                       const kiln_fp8_training_arguments *arguments,
                                       const kiln_launch_options *options) {
  return guard(
      [&] { nonNull(plan, "plan")->run(sized(arguments, "arguments"), launchOptions(options)); });
}

kiln_status kiln_image_fp8(const kiln_image *image, char **json) {
  return create(json, "json",
                [&] { return newString(reportFp8(*nonNull(image, "image")->entry, image->path)); });
}

kiln_status kiln_cache_fp8(char **json) {
  return create(json, "json", [] { return newString(reportFp8(Store(cacheFolder()))); });
}
