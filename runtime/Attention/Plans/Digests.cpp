#include "runtime/Attention/Plans/Digests.h"

#include "runtime/Attention/Plans/Turner.h"

namespace kiln::attention {

constexpr std::array kDescaleHooks{"q_descale", "k_descale", "v_descale", "incoming_descale"};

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
  if (!readsTurned(step))
    return;
  turnsK |= module.name == "attention_backward_queries";
  turnsQ |= module.constants.value("KEY_GRADIENT", false);
  turnsIncoming |= module.constants.value("VALUE_GRADIENT", false);
}

void Digests::provide(Operands &operands, const Options &options, const Shape &shape,
                      Workspace &workspace) const {
  if (!areRead)
    return;
  const int64_t queries = turnedSlots(shape.ofQueries(options)),
                keys = turnedSlots(shape.ofKeys(options));
  const auto numbers = [&](int64_t slots) {
    return workspace.carveAligned(KILN_DTYPE_F32, {{"slots", slots}, {"numbers", 4}});
  };
  const int32_t headWidth = options.compiled.headWidth, valueWidth = options.compiled.valueWidth;
  operands.pass("digests.of_queries", numbers(queries));
  operands.pass("digests.of_keys", numbers(keys));
  operands.pass("digests.q",
                carveTurned(workspace, KILN_DTYPE_E4M3, turnsQ ? queries : 0, headWidth));
  operands.pass("digests.k", carveTurned(workspace, KILN_DTYPE_E4M3, turnsK ? keys : 0, headWidth));
  operands.pass("digests.out_gradient",
                carveTurned(workspace, incomingDtype, turnsIncoming ? queries : 0, valueWidth));
}

} // namespace kiln::attention
