#include "runtime/Attention/Plans/QuerySums.h"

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
  return is("query_layout", "Dense") && is("key_layout", "Dense") && isOnly("visible", "causal") &&
         isOnly("place", "top_left") && is("mask_mod", "None") && is("score_mod", "None") &&
         is("key_blocks", "EveryBlock") && is("query_blocks", "EveryBlock") && !is("T", "e4m3") &&
         std::max(gradients.at("HEAD_DIM"), gradients.at("VALUE_DIM")) <= kWidest;
}

static Module moduleOf(const char *kernel, const nlohmann::json &gradients) {
  Module module{kernel, sequenceConstants(gradients)};
  module.constants["BLOCK_Q"] = kBlock; // Both kernels must cut the queries alike.
  for (const char *name : {"BIAS_T", "STRIDED", "HEAD_DIM", "score"})
    module.constants[name] = gradients.at(name);
  return module;
}

Module QuerySums::adder(const nlohmann::json &gradients, uint32_t wanted) {
  Module module = moduleOf("attention_backward_all", gradients);
  for (const char *name : {"VALUE_DIM", "visible", "dropout"})
    module.constants[name] = gradients.at(name);
  module.constants.update({{"QUERY_GRADIENT", (wanted & KILN_GRADIENT_Q) != 0},
                           {"KEY_GRADIENT", (wanted & KILN_GRADIENT_K) != 0},
                           {"VALUE_GRADIENT", (wanted & KILN_GRADIENT_V) != 0}});
  return module;
}

Module QuerySums::finisher(const nlohmann::json &gradients) {
  return moduleOf("attention_backward_sums", gradients);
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
