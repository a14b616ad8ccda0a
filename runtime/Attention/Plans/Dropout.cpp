#include "runtime/Attention/Plans/Dropout.h"

#include "runtime/Attention/Checks.h"
#include "runtime/Attention/Run/Limits.h"

namespace kiln::attention {

static Module dropoutModule(const kiln_dropout_options &options) {
  checkDropout(options.dropout);
  return {"dropout_mask", {{"query_layout", layoutHook(options.query_layout, "query_layout")}}};
}

DropoutPlan::DropoutPlan(const kiln_dropout_options &options)
    : planned(options), step(dropoutModule(options), options.device),
      blockSize(step.constant("BLOCK")) {}

void DropoutPlan::run(const kiln_dropout_arguments &arguments,
                      const kiln_launch_options &options) const {
  Operands operands;
  const Axis slabs = planned.query_layout == KILN_LAYOUT_PACKED ? Axis{} : any("batch");
  Tensor kept =
      takeOutput("kept", arguments.kept, {slabs, any("heads"), any("queries"), any("keys")});
  std::swap(kept.shape[kToken], kept.shape[kHead]);
  std::swap(kept.strides[kToken], kept.strides[kHead]);
  operands.write("kept", kept);
  const Axis batch =
      takeQueryOffsets(operands, planned.query_layout, arguments.cu_seqlens_q, kept.shape[kSlab]);
  operands.read("dropout.seed", takeSeed(arguments.dropout_seed));
  operands.pass("dropout.rate", planned.dropout);
  operands.expectApart();

  if (std::max(kept.shape[kToken], kept.shape[kWidth]) > kCountLimit)
    refuse("kept: its queries and keys must not pass {}", kCountLimit);
  checkTickets(kept, {planned.query_layout, batch.extent, blockSize});
  step.launch(operands, options, !kept.empty());
}

} // namespace kiln::attention
