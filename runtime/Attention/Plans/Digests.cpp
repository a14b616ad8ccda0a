#include "runtime/Attention/Plans/Digests.h"

#include "runtime/Attention/Run/Limits.h"

namespace kiln::attention {
namespace {

constexpr int64_t kDigested = 128;
constexpr std::array kDescaleHooks{"q_descale", "k_descale", "v_descale", "incoming_descale"};

/// As the layouts of hooks/layouts.tile count them, for all heads.
int64_t slotsOf(const Descaled &of) {
  const int64_t batch = of.batch.extent, tokens = of.tokens.extent;
  return of.heads.extent * (of.layout == KILN_LAYOUT_PACKED ? tokens / kDigested + batch + 2
                                                            : batch * divideUp(tokens, kDigested));
}

} // namespace

/// A hook's slope may have no bound, and delayed scaling has scales of its own.
bool Digests::suit(const nlohmann::json &gradients) {
  const auto isScalar = [&](const char *hook) {
    return gradients.at(hook) == "PerHead" || gradients.at(hook) == "PerWideBlock";
  };
  return std::ranges::all_of(kDescaleHooks, isScalar) && gradients.at("score").empty() &&
         gradients.at("score_mod") == "None" && gradients.at("finish") != "Delayed";
}

Module Digests::reader(Module gradients) {
  gradients.constants.update(
      {{"digests", "Digests"}, {"SCORE_GRADIENT_T", "e5m2"}, {"round_gradient", "bounded"}});
  if (gradients.name == "attention_backward_keys")
    gradients.constants.update({{"WEIGHT_T", "e5m2"}, {"round_weights", "bounded"}});
  return gradients;
}

Module Digests::writer(const nlohmann::json &gradients, bool ofKeys) {
  nlohmann::json constants = sequenceConstants(gradients);
  constants["OF_KEYS"] = ofKeys;
  for (const char *name : {"INCOMING_T", "STRIDED", "HEAD_DIM", "VALUE_DIM"})
    constants[name] = gradients.at(name);
  for (const char *hook : kDescaleHooks)
    constants[hook] = gradients.at(hook);
  return {.name = "attention_backward_digests", .constants = constants, .isTunable = false};
}

void Digests::note(const Module &module, const Step &step) {
  if (!module.constants.contains("digests"))
    return;
  areRead = true;
  if (step.launcher().image().entry->image.constants.at("TURNED") == false)
    return;
  turnsK |= module.name == "attention_backward_queries";
  turnsQ |= module.constants.value("KEY_GRADIENT", false);
  turnsIncoming |= module.constants.value("VALUE_GRADIENT", false);
}

void Digests::provide(Operands &operands, const Options &options, const Shape &shape,
                      Workspace &workspace) const {
  if (!areRead)
    return;
  const int64_t queries = slotsOf(shape.ofQueries(options)), keys = slotsOf(shape.ofKeys(options));
  const auto numbers = [&](int64_t slots) {
    return workspace.carveAligned(KILN_DTYPE_F32, {{"slots", slots}, {"numbers", 4}});
  };
  const auto copies = [&](int64_t slots, kiln_dtype dtype, int64_t width) {
    return workspace.carveAligned(dtype,
                                  {{"slots", slots}, {"width", width}, {"tokens", kDigested}});
  };
  const int32_t headWidth = options.compiled.headWidth, valueWidth = options.compiled.valueWidth;
  operands.pass("digests.of_queries", numbers(queries));
  operands.pass("digests.of_keys", numbers(keys));
  operands.pass("digests.q", copies(turnsQ ? queries : 0, KILN_DTYPE_E4M3, headWidth));
  operands.pass("digests.k", copies(turnsK ? keys : 0, KILN_DTYPE_E4M3, headWidth));
  operands.pass("digests.out_gradient",
                copies(turnsIncoming ? queries : 0, incomingDtype, valueWidth));
}

} // namespace kiln::attention
