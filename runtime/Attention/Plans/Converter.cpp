#include "runtime/Attention/Plans/Converter.h"

#include "runtime/Attention/Plans/Quantize.h"

namespace kiln::attention {
namespace {

/// The queries or the keys, as the kernels name their parts.
struct Side {
  kiln_gradient flag;
  Row offsetsOption, lengthsOption;
  Name offsets, lengths, gradient;
};

constexpr std::array kSides{Side{KILN_GRADIENT_Q, "cu_seqlens_q", "seqused_q",
                                 "query_layout.offsets", "query_lengths.lengths", "q_gradient"},
                            Side{KILN_GRADIENT_K, "cu_seqlens_k", "seqused_k", "key_layout.offsets",
                                 "key_lengths.lengths", "k_gradient"}};

Module quantizerOf(const Configuration &forward, const Side &side, kiln_quantize_options options) {
  options.layout = forward.has(side.offsetsOption) ? KILN_LAYOUT_PACKED : KILN_LAYOUT_DENSE;
  options.has_seqused = forward.has(side.lengthsOption);
  options.strided = forward.multiplying().strided;
  return QuantizePlan::module(options);
}

/// With no descale, it only rotates.
void addQuantizing(Launches &launches, const Step &step, const Operands &given, const Side &side,
                   const Tensor &x, const Tensor &out, std::optional<Descale> descale = {}) {
  Operands own;
  for (const auto &[from, to] :
       {std::pair(side.offsets, kSides[0].offsets), std::pair(side.lengths, kSides[0].lengths)})
    if (const Operands::Operand *found = given.find(from))
      own.pass(to, found->tensor);
  const Tensor none = nothing("amax", KILN_DTYPE_F32, x.device, 3);
  QuantizePlan::addOperands(own, x, out, descale.value_or(Descale{none}), none);
  launches.add(step, own, !x.empty());
}

/// As (batch, one token, heads, width).
Tensor asTokens(const Tensor &centres) {
  const auto &[data, dtype, device, rank, shape, strides] = static_cast<kiln_tensor>(centres);
  return {{data,
           dtype,
           device,
           4,
           {shape[0], 1, shape[1], shape[2]},
           {strides[0], 0, strides[1], strides[2]}},
          centres.name};
}

} // namespace

Module Converter::centresModule(int headWidth) {
  return QuantizePlan::module({.dtype = KILN_DTYPE_F32,
                               .out_dtype = KILN_DTYPE_F32,
                               .head_dim = headWidth,
                               .strided = true,
                               .rotation = KILN_ROTATE_FORTH});
}

std::vector<Module> Converter::modules(const BackwardConfiguration &given) {
  const Configuration &forward = given.forward;
  std::vector<Module> modules;
  if (given.narrowsAgain)
    modules = Narrower::modules(forward.constants());
  if (given.quantizesIncoming())
    modules.push_back(quantizerOf(forward, kSides[0],
                                  {.dtype = given.incomingDtype,
                                   .out_dtype = KILN_DTYPE_E4M3,
                                   .head_dim = forward.valueWidth,
                                   .block = KILN_NARROW_BLOCK}));
  if (given.hasCentres)
    modules.push_back(centresModule(forward.headWidth));
  for (const Side &side : kSides)
    if (forward.narrows && given.wants(side.flag))
      modules.push_back(quantizerOf(forward, side,
                                    {.dtype = forward.outDtype,
                                     .out_dtype = forward.outDtype,
                                     .head_dim = forward.headWidth,
                                     .rotation = KILN_ROTATE_BACK}));
  return modules;
}

Converter::Converter(const BackwardConfiguration &given, Loader &loader) {
  if (given.narrowsAgain)
    narrower.emplace(loader);
  if (given.quantizesIncoming())
    quantizeIncoming.emplace(loader.next());
  if (given.hasCentres)
    rotateCentres.emplace(loader.next());
  for (size_t side = 0; side < kSides.size(); ++side)
    if (given.forward.narrows && given.wants(kSides[side].flag))
      rotateBack[side].emplace(loader.next());
}

Converter::Room Converter::provide(Operands &operands, const Options &options, const Shape &shape,
                                   const Arguments &arguments, Workspace &workspace) const {
  Room room;
  const Axis rotated{"rotated head_dim", options.compiled.headWidth};
  if (options.compiled.narrows)
    room.narrowed.emplace(operands, options, shape, arguments, workspace, Operands::Use::Read);
  if (options.compiled.shiftsLse())
    room.lse = workspace.carve(KILN_DTYPE_F32, {shape.querySlabs, shape.heads, shape.queries});
  if (quantizeIncoming) {
    room.incoming = workspace.carveAligned(
        KILN_DTYPE_E4M3, {shape.querySlabs, shape.queries, shape.heads, shape.valueDim});
    room.incomingDescale = carveMeasured(workspace, shape.ofQueries(options), KILN_NARROW_BLOCK);
  }
  if (rotateCentres)
    room.centres = workspace.carve(KILN_DTYPE_F32, {shape.batch, shape.kvHeads, rotated});
  if (rotateBack[0])
    room.rotated[0] =
        workspace.carve(options.out_dtype, {shape.querySlabs, shape.queries, shape.heads, rotated});
  if (rotateBack[1])
    room.rotated[1] =
        workspace.carve(options.out_dtype, {shape.keySlabs, shape.keys, shape.kvHeads, rotated});
  return room;
}

void Converter::addBefore(Launches &launches, const Operands &given, Operands &converted,
                          const Options &options, const Shape &shape, const Room &room) const {
  if (narrower)
    narrower->add(launches, given, options, shape, *room.narrowed);
  if (room.narrowed)
    room.narrowed->replaceInputs(converted);
  if (options.compiled.shiftsLse()) {
    converted.pass("shift.given", given["lse"]);
    converted.pass("lse", room.lse);
  }
  if (quantizeIncoming) {
    addQuantizing(launches, *quantizeIncoming, given, kSides[0], given["out_gradient"],
                  converted.pass("out_gradient", room.incoming), room.incomingDescale);
    room.incomingDescale.addTo(converted, "incoming_descale", Operands::Use::Unchecked);
  }
  if (rotateCentres) {
    addQuantizing(launches, *rotateCentres, Operands(), kSides[0], asTokens(room.narrowed->centres),
                  asTokens(room.centres));
    converted.pass("centres.centres", room.centres);
    converted.pass("centres.lse_gradient", given["lse_gradient"]);
  }
  for (size_t side = 0; side < kSides.size(); ++side)
    if (rotateBack[side])
      converted.pass(kSides[side].gradient, room.rotated[side]);
  // No kernel writes the gradients of a sequence that is skipped.
  if (rotateBack[0] && options.min_seqlen_q > 0)
    launches.zero(room.rotated[0]);
}

void Converter::addAfter(Launches &launches, const Operands &given, const Room &room) const {
  for (size_t side = 0; side < kSides.size(); ++side)
    if (rotateBack[side])
      addQuantizing(launches, *rotateBack[side], given, kSides[side], room.rotated[side],
                    given[kSides[side].gradient]);
}

} // namespace kiln::attention
