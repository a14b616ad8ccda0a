#include "runtime/Attention/Merge.h"

#include <numbers>

#include "runtime/Attention/Checks.h"
#include "runtime/Attention/Limits.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {

Module MergePlan::module(const kiln_merge_options &options) {
  expectFloats("dtype", options.dtype);
  return {"merge", {{"T", spell(options.dtype)}}};
}

MergePlan::MergePlan(const kiln_merge_options &options)
    : planned(options), stage(obtainModule(module(options), options.device), options.device),
      columns(stage.constant("COLUMNS")) {}

void MergePlan::run(const kiln_merge_arguments &given, const kiln_launch_options &options) const {
  Operands operands;
  Axis slabs = given.outs && given.outs->rank == 4 ? Axis{} : any("batch");
  const Tensor &outs = operands.outs = take(
      "outs", given.outs, {any("parts"), slabs, any("queries"), any("heads"), any("value_dim")});
  slabs = {slabs.name, outs.shape[1]};
  const Axis queries{"queries", outs.shape[2]}, heads{"heads", outs.shape[3]};
  const Axis width{"value_dim", outs.shape[4]};
  operands.lses = take("lses", given.lses, {{"parts", outs.shape[0]}, slabs, heads, queries});
  if (given.more_outs || given.more_lses) {
    operands.moreOuts =
        take("more_outs", given.more_outs, {any("parts"), slabs, queries, heads, width});
    operands.moreLses = take("more_lses", given.more_lses,
                             {{"parts", operands.moreOuts.shape[0]}, slabs, heads, queries});
  } else {
    operands.moreOuts = nothing("more_outs", planned.dtype, planned.device, 5);
    operands.moreLses = nothing("more_lses", KILN_DTYPE_F32, planned.device, 4);
  }
  operands.out = takeOutput("out", given.out, {slabs, queries, heads, width});
  operands.lse = given.lse ? takeOutput("lse", given.lse, {slabs, heads, queries})
                           : nothing("lse", KILN_DTYPE_F32, planned.device, 3);
  expectApart({{&operands.out, &operands.lse}},
              {{&outs, &operands.lses, &operands.moreOuts, &operands.moreLses}});
  operands.unit = planned.base_2 ? std::numbers::ln2 : 1;

  ArgumentBlock block = stage.bind(operands);
  checkRows(operands.out, divideUp(width.extent, columns));
  stage.launcher().launch(block, options);
}

} // namespace kiln::attention
