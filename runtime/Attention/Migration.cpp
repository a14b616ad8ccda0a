#include "runtime/Attention/Migration.h"

#include "runtime/Attention/Backward.h"
#include "runtime/Attention/Narrow.h"
#include "runtime/Attention/Quantize.h"
#include "runtime/Attention/Splitter.h"

namespace kiln::attention {
namespace {

Module with(Module module, const nlohmann::json &constants) {
  module.constants.update(constants);
  return module;
}

/// Training in 16 bits keeps the output's remainder.
void addRemainders(std::vector<Module> &all) {
  const Module module = all.front();
  const nlohmann::json &constants = module.constants, kept{{"remainder", "Remainder"}};
  if (module.name != "attention_forward") {
    all.push_back(with(BackwardPlan::rowsModule(constants, constants.at("T")), kept));
  } else if (constants.value("PAGE_SIZE", 0) == 0 && constants.value("qv", "None") == "None") {
    all.push_back(with(module, kept));
    if (constants.value("splits", "Whole") != "Whole")
      all.push_back(Splitter::mergeModule(all.back().constants));
  }
}

/// Quantising centres the keys.
void addCentring(std::vector<Module> &all) {
  Module shifted = all.front();
  nlohmann::json &constants = shifted.constants, &score = constants["score"];
  if (shifted.name == "attention_forward")
    std::ranges::copy(NarrowPlan::modules(with(shifted, {{"T", constants["OUT_T"]}}).constants),
                      std::back_inserter(all));
  score.insert(score.begin(), "Shift");
  all.push_back(shifted);
  if (shifted.name != "attention_backward_queries")
    return;
  for (const Module &module : {all.front(), shifted})
    all.push_back(with(module, {{"centres", "Centres"}}));
  all.push_back(QuantizePlan::module({.dtype = KILN_DTYPE_F32,
                                      .out_dtype = KILN_DTYPE_F32,
                                      .head_dim = constants["HEAD_DIM"],
                                      .rotation = KILN_ROTATE_FORTH}));
}

} // namespace

std::vector<Module> successorsOf(Module recorded) {
  // Only the first release's kernels with dots had this constant.
  const bool isOld = recorded.constants.erase("DOT_T") > 0;
  std::vector all{recorded};
  nlohmann::json &constants = recorded.constants;
  if (!isOld || constants["finish"] == "Delayed")
    return all;

  if (constants["T"] == "f16" || constants["T"] == "bf16")
    addRemainders(all);
  if (constants["q_descale"] == "PerWideBlock" && constants.value("PAGE_SIZE", 0) == 0)
    addCentring(all);
  for (const Module &module : std::vector(all))
    if (module.name == "attention_backward_queries" || module.name == "attention_backward_keys")
      all.insert(all.end(),
                 {BackwardPlan::totalsModule(module), BackwardPlan::twinForHugeRows(module)});
  return all;
}

} // namespace kiln::attention
