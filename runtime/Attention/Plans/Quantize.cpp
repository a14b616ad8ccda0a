#include "runtime/Attention/Plans/Quantize.h"

#include "runtime/Attention/Checks.h"
#include "runtime/Attention/Run/Limits.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {
namespace {

kiln_quantize_options checked(kiln_quantize_options options) {
  if (options.out_dtype == kiln_dtype{})
    options.out_dtype = KILN_DTYPE_E4M3;
  expectFloats("dtype", options.dtype);
  expectFloats("out_dtype", options.out_dtype);
  expectWithin("head_dim", options.head_dim, 1, kMaxHeadDim);
  expectWithin("rotation", options.rotation, KILN_ROTATE_NONE, KILN_ROTATE_BACK);
  if (options.block != 0 && options.block != 64 && options.block != 128)
    refuse("block: expected 0, 64 or 128, got {}", options.block);
  if (options.block != 0 && !isFp8(options.out_dtype))
    refuse("block: it is for an fp8 out, not {}", spell(options.out_dtype));
  return options;
}

} // namespace

Module QuantizePlan::module(const kiln_quantize_options &options) {
  const nlohmann::json constants{
      {"T", spell(options.dtype)},
      {"OUT_T", spell(options.out_dtype)},
      {"STRIDED", options.strided},
      {"WIDTH", tileWidth(options.head_dim)},
      {"ROTATION", std::array{0, 1, -1}.at(options.rotation)},
      {"query_layout", layoutHook(options.layout, "layout")},
      {"query_lengths", std::vector<std::string>(options.has_seqused ? 1 : 0, "Lengths")},
      {"descale", options.block != 0 ? "Measured" : "Given"},
      {"BLOCK", options.block != 0 ? options.block : 128}};
  return {.name = "quantize", .constants = constants, .isTunable = false};
}

QuantizePlan::QuantizePlan(const kiln_quantize_options &options)
    : planned(checked(options)), step(module(planned), planned.device),
      blockSize(step.constant("BLOCK")) {}

void QuantizePlan::addOperands(Operands &operands, const Tensor &x, const Tensor &out,
                               const Descale &descale, const Tensor &amax) {
  operands.read("x", x);
  operands.write("out", out);
  operands.write("amax", amax);
  descale.addTo(operands, "descale", Operands::Use::Written);
}

void QuantizePlan::run(const kiln_quantize_arguments &arguments,
                       const kiln_launch_options &options) const {
  const bool packed = planned.layout == KILN_LAYOUT_PACKED;
  const auto width = [&](kiln_rotation widening) {
    return planned.rotation == widening ? Axis{"rotated head_dim", tileWidth(planned.head_dim)}
                                        : Axis{"head_dim", planned.head_dim};
  };
  Operands operands;
  Axis slabs = packed ? Axis{} : any("batch");
  const Tensor x =
      take("x", arguments.x, {slabs, any("tokens"), any("heads"), width(KILN_ROTATE_BACK)});
  slabs = {slabs.name, x.shape[kSlab]};
  const Descaled of{
      planned.device,
      planned.layout,
      takeQueryOffsets(operands, planned.layout, arguments.cu_seqlens, slabs.extent, "cu_seqlens"),
      {"tokens", x.shape[kToken]},
      {"heads", x.shape[kHead]}};
  if (isAnnounced("seqused", arguments.seqused, planned.has_seqused, "has_seqused"))
    operands.read("query_lengths.lengths", inWords(take("seqused", arguments.seqused, {of.batch})));

  const Tensor out =
      arguments.out
          ? takeOutput("out", arguments.out, {slabs, of.tokens, of.heads, width(KILN_ROTATE_FORTH)})
          : nothing("out", planned.out_dtype, planned.device, 4);
  const Tensor amax = takeForHeads("amax", arguments.amax, of);
  addOperands(operands, x, out, takeMeasured("descale", arguments.descale, of, planned.block),
              amax);
  operands.expectApart();

  if (of.tokens.extent > kCountLimit)
    refuse("x: {} tokens are too many; the limit is {}", of.tokens.extent, kCountLimit);
  checkTickets(x, {planned.layout, of.batch.extent, blockSize});
  step.launch(operands, options, !x.empty());
}

} // namespace kiln::attention
