#include "runtime/Attention/Plans/QuerySums.h"

#include "runtime/Attention/Plans/Gradients.h"
#include "runtime/Attention/Run/Limits.h"

namespace kiln::attention {

constexpr int kBlock = 64, kWidest = 256;

/// A ticket waits for those of all earlier blocks of keys, so they must all come, whatever the
/// tensors hold. Bad offsets of packed sequences could leave one out, and so could most masks.
bool QuerySums::suit(const nlohmann::json &gradients) {
  const auto isOnly = [&](const char *slot, const char *hook) {
    return std::ranges::all_of(gradients.at(slot), [&](const auto &each) { return each == hook; });
  };
  const auto is = [&](const char *name, const char *value) {
    return gradients.value(name, value) == value;
  };
  const nlohmann::json &score = gradients.at("score");
  return is("query_layout", "Dense") && is("key_layout", "Dense") && isOnly("visible", "causal") &&
         isOnly("place", "top_left") && is("mask_mod", "None") && is("score_mod", "None") &&
         is("key_blocks", "EveryBlock") && is("query_blocks", "EveryBlock") && !is("T", "e4m3") &&
         (score.empty() || score.back() != "LearnedBias") &&
         std::max(gradients.at("HEAD_DIM"), gradients.at("VALUE_DIM")) <= kWidest;
}

/// With only the constants that all four kernels share, and any that makes it a twin.
static Module renamed(Module module, const char *kernel) {
  module.name = kernel;
  for (const char *own : {"key_blocks", "query_blocks", "BLOCK_Q", "QUERY_GRADIENT", "KEY_GRADIENT",
                          "VALUE_GRADIENT"})
    module.constants.erase(own);
  return module;
}

Module QuerySums::adder(const Module &gradients, uint32_t wanted) {
  return renamed(gradients, "attention_backward_all")
      .with({{"BLOCK_Q", kBlock},
             {"QUERY_GRADIENT", (wanted & KILN_GRADIENT_Q) != 0},
             {"KEY_GRADIENT", (wanted & KILN_GRADIENT_K) != 0},
             {"VALUE_GRADIENT", (wanted & KILN_GRADIENT_V) != 0}});
}

Module QuerySums::finisher(const Module &gradients) {
  Module module = renamed(gradients, "attention_backward_sums").with({{"BLOCK_Q", kBlock}});
  module.constants.erase("HUGE_ROWS");
  module.isTunable = false;
  return module;
}

std::vector<Module> QuerySums::twoPasses(const Module &module, Target target) {
  const nlohmann::json &constants = module.constants;
  std::vector all = GradientKernels::keysModules(
      renamed(module, "attention_backward_keys").with({{"query_blocks", "EveryBlock"}}),
      constants.value("KEY_GRADIENT", false), constants.value("VALUE_GRADIENT", false), target);
  if (constants.value("QUERY_GRADIENT", true))
    all.push_back(
        renamed(module, "attention_backward_queries").with({{"key_blocks", "EveryBlock"}}));
  return all;
}

QuerySums::QuerySums(Workspace &workspace, const Options &options, int64_t batch, int64_t queries,
                     int64_t heads) {
  const Axis slabs{"batch", batch}, across{"heads", heads},
      blocks{"blocks", divideUp(queries, kBlock)};
  sums = workspace.carve(
      KILN_DTYPE_F32,
      {slabs, across, blocks, {"width", options.compiled.headWidth}, {"queries", kBlock}});
  shares = workspace.carve(KILN_DTYPE_I64, {slabs, across, blocks});
}

} // namespace kiln::attention
