#include "runtime/Attention/Dropout.h"

#include "runtime/Attention/Checks.h"
#include "runtime/Attention/Limits.h"

namespace kiln::attention {

static Stage loadDropout(const kiln_dropout_options &options) {
  checkDropout(options.dropout);
  const nlohmann::json constants{{"query_layout", queryLayoutHook(options.query_layout)}};
  return {obtainModule({"dropout_mask", constants}, options.device), options.device};
}

DropoutPlan::DropoutPlan(const kiln_dropout_options &options)
    : planned(options), stage(loadDropout(options)), blockSize(stage.constant("BLOCK")) {}

void DropoutPlan::run(const kiln_dropout_arguments &arguments,
                      const kiln_launch_options &options) const {
  Operands operands;
  const Axis slabs = planned.query_layout == KILN_LAYOUT_PACKED ? Axis{} : any("batch");
  Tensor &kept = operands.kept =
      takeOutput("kept", arguments.kept, {slabs, any("heads"), any("queries"), any("keys")});
  std::swap(kept.shape[kToken], kept.shape[kHead]);
  std::swap(kept.strides[kToken], kept.strides[kHead]);
  const Axis batch =
      takeQueryOffsets(operands, planned.query_layout, arguments.cu_seqlens_q, kept.shape[kSlab]);
  operands.seed = takeSeed(arguments.dropout_seed);
  operands.dropout = planned.dropout;

  ArgumentBlock block = stage.bind(operands);
  if (kept.empty())
    return;
  if (std::max(kept.shape[kToken], kept.shape[kWidth]) > kCountLimit)
    refuse("kept: its queries and keys must not pass {}", kCountLimit);
  checkTickets(kept, {planned.query_layout, batch.extent, blockSize});
  launcher().launch(block, options);
}

} // namespace kiln::attention
