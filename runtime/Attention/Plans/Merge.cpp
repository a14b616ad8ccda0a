#include "runtime/Attention/Plans/Merge.h"

#include <numbers>

#include "runtime/Attention/Checks.h"
#include "runtime/Attention/Run/Limits.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {

Module MergePlan::module(const kiln_merge_options &options) {
  expectFloats("dtype", options.dtype);
  return {"merge", {{"T", spell(options.dtype)}}};
}

MergePlan::MergePlan(const kiln_merge_options &options)
    : planned(options), step(module(options), options.device), columns(step.constant("COLUMNS")) {}

void MergePlan::run(const kiln_merge_arguments &given, const kiln_launch_options &options) const {
  Operands operands;
  Axis slabs = given.outs && given.outs->rank == 4 ? Axis{} : any("batch");
  const Tensor &outs = operands.read(
      "outs", take("outs", given.outs,
                   {any("parts"), slabs, any("queries"), any("heads"), any("value_dim")}));
  slabs = {slabs.name, outs.shape[1]};
  const Axis queries{"queries", outs.shape[2]}, heads{"heads", outs.shape[3]};
  const Axis width{"value_dim", outs.shape[4]};
  operands.read("lses",
                take("lses", given.lses, {{"parts", outs.shape[0]}, slabs, heads, queries}));
  if (given.more_outs || given.more_lses) {
    const Tensor &more =
        operands.read("more_outs", take("more_outs", given.more_outs,
                                        {any("parts"), slabs, queries, heads, width}));
    operands.read("more_lses", take("more_lses", given.more_lses,
                                    {{"parts", more.shape[0]}, slabs, heads, queries}));
  } else {
    operands.pass("more_outs", nothing("more_outs", planned.dtype, planned.device, 5));
    operands.pass("more_lses", nothing("more_lses", KILN_DTYPE_F32, planned.device, 4));
  }
  const Tensor &out =
      operands.write("out", takeOutput("out", given.out, {slabs, queries, heads, width}));
  operands.write("lse", given.lse ? takeOutput("lse", given.lse, {slabs, heads, queries})
                                  : nothing("lse", KILN_DTYPE_F32, planned.device, 3));
  operands.expectApart();
  operands.pass("unit", planned.base_2 ? std::numbers::ln2 : 1);

  checkRows(out, divideUp(width.extent, columns));
  step.launch(operands, options);
}

} // namespace kiln::attention
