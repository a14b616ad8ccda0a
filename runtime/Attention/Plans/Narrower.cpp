#include "runtime/Attention/Plans/Narrower.h"

#include "runtime/Attention/Run/Limits.h"

namespace kiln::attention {

Narrowed::Narrowed(Operands &operands, const Options &options, const Shape &shape,
                   const Arguments &arguments, Workspace &workspace, Operands::Use use) {
  const kiln_narrowed *given = arguments.narrowed;
  isAnnounced("narrowed", given, options.has_narrowed, "has_narrowed");
  using Field = const kiln_tensor *kiln_narrowed::*;
  const auto provide = [&](const char *name, Field field, kiln_dtype dtype, Axes axes) {
    return given ? operands.add("narrowed", takeOutput(name, given->*field, axes), use)
                 : workspace.carveAligned(dtype, axes);
  };
  const auto descale = [&](const char *name, Field field, const Descaled &of) {
    if (!given)
      return carveMeasured(workspace, of, KILN_NARROW_BLOCK);
    const Descale taken = takeMeasured(name, given->*field, of, KILN_NARROW_BLOCK);
    operands.add("narrowed", taken.factors, use);
    return taken;
  };

  const Axis rotated{"rotated head_dim", options.compiled.headWidth};
  const Axis keySlabs = options.key_layout == KILN_LAYOUT_DENSE ? shape.batch : shape.keySlabs;
  values = {provide("narrowed q", &kiln_narrowed::q, KILN_DTYPE_E4M3,
                    {shape.querySlabs, shape.queries, shape.heads, rotated}),
            provide("narrowed k", &kiln_narrowed::k, KILN_DTYPE_E4M3,
                    {keySlabs, shape.keys, shape.kvHeads, rotated}),
            provide("narrowed v", &kiln_narrowed::v, KILN_DTYPE_E4M3,
                    {keySlabs, shape.keys, shape.kvHeads, shape.valueDim})};
  descales = {descale("narrowed q_descale", &kiln_narrowed::q_descale, shape.ofQueries(options)),
              descale("narrowed k_descale", &kiln_narrowed::k_descale, shape.ofKeys(options)),
              descale("narrowed v_descale", &kiln_narrowed::v_descale, shape.ofKeys(options))};
  centres = provide("key_centres", &kiln_narrowed::key_centres, KILN_DTYPE_F32,
                    {shape.batch, shape.kvHeads, shape.headDim});
  const bool isShiftRead =
      given || options.compiled.restoresShift || !options.compiled.hasRoughWeights;
  shifts = isShiftRead ? provide("score_shift", &kiln_narrowed::score_shift, KILN_DTYPE_F32,
                                 {shape.querySlabs, shape.heads, shape.queries})
                       : nothing("score_shift", KILN_DTYPE_F32, options.device, 3);
}

void Narrowed::replaceInputs(Operands &operands) const {
  constexpr std::array<Name, 3> kValues{"q", "k", "v"};
  constexpr std::array<Name, 3> kDescales{"q_descale", "k_descale", "v_descale"};
  for (size_t index = 0; index < values.size(); ++index) {
    operands.pass(kValues[index], values[index]);
    descales[index].addTo(operands, kDescales[index], Operands::Use::Unchecked);
  }
  operands.pass("score.shifts", shifts);
  operands.pass("shift.shifts", shifts);
}

StandIns::StandIns(const Arguments &given) : arguments(given) {
  if (!given.narrowed)
    return;
  const kiln_narrowed &copies = *given.narrowed;
  for (const kiln_tensor *tensor : {copies.q, copies.k, copies.v, copies.key_centres, given.out})
    if (!tensor || tensor->rank < 3 || tensor->rank > 4)
      refuse(
          "narrowed: its q, k, v and key_centres must be as forward wrote them, and so must out");
  inputs = {*copies.q, *copies.k, *copies.v};
  for (kiln_tensor &input : inputs) {
    input.data = nullptr;
    input.dtype = given.out->dtype;
    if (&input != &inputs.back())
      input.shape[input.rank - 1] = copies.key_centres->shape[2];
  }
  arguments.q = &inputs[0], arguments.k = &inputs[1], arguments.v = &inputs[2];
}

std::vector<Module> Narrower::modules(const nlohmann::json &attention) {
  nlohmann::json constants = sequenceConstants(attention);
  constants["STRIDED"] = attention.at("STRIDED");
  std::vector<Module> modules;
  for (const std::string_view which : {"CENTRES", "Q", "K", "V"}) {
    constants["WHICH"] = which;
    constants["WIDTH"] = attention.at(which == "V" ? "VALUE_DIM" : "HEAD_DIM");
    modules.push_back({.name = "attention_narrow", .constants = constants, .isTunable = false});
  }
  return modules;
}

void Narrower::add(Launches &launches, const Operands &problem, const Options &options,
                   const Shape &shape, const Narrowed &narrowed) const {
  for (size_t index = 0; index < steps.size(); ++index) {
    const size_t input = std::array{1, 0, 1, 2}[index]; // The centres are those of k.
    Operands own(&problem);
    const Tensor &out = own.pass("out", narrowed.values[input]);
    own.pass("centres", narrowed.centres);
    own.pass("shifts", narrowed.shifts);
    narrowed.descales[input].addTo(own, "descale", Operands::Use::Unchecked);
    const kiln_layout layout = input == 0 ? options.query_layout : options.key_layout;
    checkTickets(out, {layout, shape.batch.extent, KILN_NARROW_BLOCK});
    launches.add(steps[index], own, index == 0 || !out.empty());
  }
}

} // namespace kiln::attention
