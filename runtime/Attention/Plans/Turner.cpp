#include "runtime/Attention/Plans/Turner.h"

#include "runtime/Attention/Run/Limits.h"

namespace kiln::attention {

constexpr int64_t kTurnedTokens = 128;

int64_t turnedSlots(const Descaled &of) {
  const int64_t batch = of.batch.extent, tokens = of.tokens.extent;
  return of.heads.extent * (of.layout == KILN_LAYOUT_PACKED
                                ? tokens / kTurnedTokens + batch + 2
                                : batch * divideUp(tokens, kTurnedTokens));
}

Tensor carveTurned(Workspace &workspace, kiln_dtype dtype, int64_t slots, int64_t width) {
  return workspace.carveAligned(dtype,
                                {{"slots", slots}, {"width", width}, {"tokens", kTurnedTokens}});
}

bool readsTurned(const Step &step) {
  return step.launcher().image().entry->image.constants.at("TURNED") == true;
}

Module Turner::module(const nlohmann::json &forward) {
  nlohmann::json constants = sequenceConstants(forward);
  constants["VALUE_DIM"] = forward.at("VALUE_DIM");
  return {.name = "attention_turn", .constants = constants, .isTunable = false};
}

void Turner::provide(Operands &operands, const Options &options, const Shape &shape,
                     Workspace &workspace) const {
  const int64_t slots = isRead ? turnedSlots(shape.ofKeys(options)) : 0;
  operands.pass("turned.copy",
                carveTurned(workspace, KILN_DTYPE_E4M3, slots, options.compiled.valueWidth));
}

void Turner::add(Launches &launches, const Operands &operands, const Options &options,
                 const Shape &shape) const {
  const Tensor &v = operands["v"];
  checkTickets(v, {options.key_layout, shape.batch.extent, kTurnedTokens});
  launches.add(turn, operands, isRead && !v.empty());
}

} // namespace kiln::attention
