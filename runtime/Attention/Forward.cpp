#include "runtime/Attention/Forward.h"

#include <cmath>

#include "runtime/Attention/BlockMask.h"
#include "runtime/Attention/Limits.h"
#include "runtime/Devices/Overlap.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {

std::vector<Module> ForwardPlan::modules(const Recipe &recipe) {
  const kiln_plan_options &options = recipe.options;
  nlohmann::json constants = recipe.constants();
  constants["OUT_T"] = spell(options.out_dtype);
  constants["KV_T"] = spell(options.kv_dtype);
  constants["FEW_ROWS"] = options.few_rows;
  constants["qv"] = options.has_qv ? "ValueQueries" : "None";
  constants["splits"] = options.splits == KILN_SPLITS_NONE ? "Whole" : "Splits";
  constants["PAGE_SIZE"] = options.page_size;
  constants["FOLD_HEADS"] = options.fold_heads;
  // A GPU may flush a subnormal scale to zero.
  constants["POSITIVE_SCALE"] = recipe.scale > 0 && std::isnormal(recipe.scale);
  constants["sinks"] = options.has_sinks ? "Sinks" : "None";
  constants["statistics"] = recipe.isDelayed         ? "Reciprocals"
                            : options.has_statistics ? "Statistics"
                                                     : "None";
  constants["remainder"] = options.has_remainder ? "Remainder" : "None";
  addBlockHook(constants, recipe, Listed::Keys);

  // Such plans promise one another's bits, so none may have tiles of its own.
  const bool isInvariant = options.splits == KILN_SPLITS_INVARIANT ||
                           (options.splits == KILN_SPLITS_NONE && options.few_rows);
  if (isInvariant)
    constants["INVARIANT"] = true;
  std::vector<Module> modules{{"attention_forward", constants, recipe.mods, !isInvariant}};
  if (options.block_mask == KILN_BLOCK_MASK_BUILT)
    modules.push_back(blockMaskBuilder(recipe, Listed::Keys));
  if (options.splits != KILN_SPLITS_NONE)
    std::ranges::copy(Splitter::modules(options, constants), std::back_inserter(modules));
  return modules;
}

ForwardPlan::ForwardPlan(const Recipe &recipe)
    : ForwardPlan(recipe, obtainModules(modules(recipe), recipe.options.device)) {}

ForwardPlan::ForwardPlan(const Recipe &recipe, const std::vector<kiln_image> &images)
    : recipe(recipe), stage(images[0], recipe.options.device), status(recipe),
      blockQ(stage.constant("BLOCK_Q")),
      parts(divideUp(stage.constant("VALUE_DIM"), stage.constant("BLOCK_V"))),
      workers(openDevice(recipe.options.device).workers()) {
  if (recipe.options.splits != KILN_SPLITS_NONE)
    splitter.emplace(recipe.options, blockQ, images[1], images[2]);
  if (recipe.options.block_mask == KILN_BLOCK_MASK_BUILT)
    maskBuilder.emplace(images[1], recipe.options.device);
}

size_t ForwardPlan::workspaceBytes(int64_t batch, int64_t queries, int64_t heads) const {
  return splitter ? splitter->workspaceBytes(batch, queries, heads) : launcher().workspaceBytes();
}

void ForwardPlan::checkOverlaps(const Operands &operands) const {
  const Tensor &out = operands.out;
  expectApartFromProblem(
      {{&out, &operands.remainder, &operands.lse, &operands.highest, &operands.total}}, operands);
  for (const Tensor *queries : {&operands.q, &operands.qv}) {
    if (!queries->name)
      continue;
    // A ticket is done with its queries when it writes their results, and in one part no other
    // ticket reads them.
    const bool isInPlace = parts == 1 && coincide(out, *queries);
    expectApart({{isInPlace ? nullptr : &out, &operands.remainder, &operands.lse, &operands.highest,
                  &operands.total}},
                {{queries}});
  }
}

void ForwardPlan::run(const kiln_plan_arguments &arguments,
                      const kiln_launch_options &options) const {
  Operands operands;
  run(operands, arguments, options);
}

void ForwardPlan::run(Operands &operands, const kiln_plan_arguments &arguments,
                      const kiln_launch_options &options) const {
  const kiln_plan_options &planned = recipe.options;
  const Shape shape = takeProblem(operands, recipe, arguments);
  const Axes rows{shape.querySlabs, shape.heads, shape.queries};
  const Axes outs{shape.querySlabs, shape.queries, shape.heads, shape.valueDim};

  operands.out = takeOutput("out", arguments.out, outs);
  if (isAnnounced("remainder", arguments.remainder, planned.has_remainder, "has_remainder"))
    operands.remainder = takeOutput("remainder", arguments.remainder, outs);
  operands.lse = arguments.lse ? takeOutput("lse", arguments.lse, rows)
                               : nothing("lse", KILN_DTYPE_F32, planned.device, 3);
  if (isAnnounced("highest", arguments.highest, planned.has_statistics, "has_statistics"))
    operands.highest = takeOutput("highest", arguments.highest, rows);
  if (isAnnounced("total", arguments.total, planned.has_statistics, "has_statistics"))
    operands.total = takeOutput("total", arguments.total, rows);
  operands.keyBlocks = takeKeyBlocks(recipe, shape, arguments);
  checkOverlaps(operands);
  StatusWords words{};
  operands.status = status.view(words);

  const int64_t group = shape.heads.extent / std::max<int64_t>(shape.kvHeads.extent, 1);
  const Deal deal{planned.query_layout, shape.batch.extent, blockQ,
                  planned.fold_heads ? std::max<int64_t>(group, 1) : 1, parts};
  if (splitter)
    splitter->prepare(operands, deal, options);
  ArgumentBlock block = stage.bind(operands);
  if (operands.q.empty())
    return;
  const bool isShort = checkTickets(operands.q, deal) <= int64_t{2} * workers;
  if (maskBuilder) {
    ArgumentBlock lists = maskBuilder->bind(operands);
    maskBuilder->launcher().launch(lists, options);
  }
  if (splitter)
    splitter->launchAround(launcher(), block, operands, options);
  else
    launcher().launch(block, options, isShort ? TicketCounter::Needless : TicketCounter::Dirty);
  status.report(words);
}

} // namespace kiln::attention
