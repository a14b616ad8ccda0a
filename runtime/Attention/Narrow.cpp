#include "runtime/Attention/Narrow.h"

#include "runtime/Attention/Counters.h"
#include "runtime/Attention/Limits.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {

constexpr int kNarrowLaunches = 4;

static const Recipe &narrowable(const Recipe &recipe) {
  const kiln_plan_options &options = recipe.options;
  if (!isWideFloat(options.dtype) || options.kv_dtype != options.dtype)
    refuse("{}: it is fp8 already; give it descales instead",
           isFp8(options.dtype) ? "dtype" : "kv_dtype");
  if (recipe.hasPages())
    refuse("key_layout: pages are not quantised; keep them in fp8 instead");
  if (options.has_qv)
    refuse("qv: it is not quantised");
  return recipe;
}

std::vector<Module> NarrowPlan::modules(const nlohmann::json &attention) {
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

NarrowPlan::NarrowPlan(const Recipe &recipe) : recipe(narrowable(recipe)), status(recipe) {
  for (kiln_image &image : obtainModules(modules(recipe.constants()), recipe.options.device))
    stages.emplace_back(std::move(image), recipe.options.device);
}

size_t NarrowPlan::workspaceBytes() { return Counters::bytesFor(kNarrowLaunches); }

void NarrowPlan::run(const kiln_plan_arguments &attention, const kiln_narrow_arguments &arguments,
                     const kiln_launch_options &options) const {
  const kiln_plan_options &planned = recipe.options;
  Operands operands;
  const Shape shape = takeProblem(operands, recipe, attention);
  const Axis rotated{"rotated head_dim", tileWidth(planned.head_dim)};
  const Axis keySlabs = planned.key_layout == KILN_LAYOUT_DENSE ? shape.batch : shape.keySlabs;
  const Descaled queries{planned.device, planned.query_layout, shape.batch, shape.queries,
                         shape.heads};
  const Descaled keys{planned.device, planned.key_layout, shape.batch, shape.keys, shape.kvHeads};

  const std::array values{
      takeOutput("narrow q", arguments.q, {shape.querySlabs, shape.queries, shape.heads, rotated}),
      takeOutput("narrow k", arguments.k, {keySlabs, shape.keys, shape.kvHeads, rotated}),
      takeOutput("narrow v", arguments.v, {keySlabs, shape.keys, shape.kvHeads, shape.valueDim})};
  const std::array descales{
      takeMeasured("q_descale", arguments.q_descale, queries, KILN_NARROW_BLOCK),
      takeMeasured("k_descale", arguments.k_descale, keys, KILN_NARROW_BLOCK),
      takeMeasured("v_descale", arguments.v_descale, keys, KILN_NARROW_BLOCK)};
  operands.centres =
      takeOutput("key_centres", arguments.key_centres, {shape.batch, shape.kvHeads, shape.headDim});
  operands.shifts = arguments.score_shift
                        ? takeOutput("score_shift", arguments.score_shift,
                                     {shape.querySlabs, shape.heads, shape.queries})
                        : nothing("score_shift", KILN_DTYPE_F32, planned.device, 3);
  const auto written = std::to_array<const Tensor *>(
      {&values[0], &values[1], &values[2], &descales[0].factors, &descales[1].factors,
       &descales[2].factors, &operands.centres, &operands.shifts});
  expectApartFromProblem(written, operands);
  expectApart(written, {{&operands.q}});
  StatusWords words{};
  operands.status = status.view(words);

  std::array<std::optional<ArgumentBlock>, kNarrowLaunches> blocks;
  for (size_t index = 0; index < blocks.size(); ++index) {
    const size_t tensor = std::array{1, 0, 1, 2}[index]; // The centres are those of k.
    operands.out = values[tensor];
    operands.qDescale = descales[tensor];
    blocks[index] = stages[index].bind(operands);
    const kiln_layout layout = tensor == 0 ? planned.query_layout : planned.key_layout;
    checkTickets(operands.out, {layout, shape.batch.extent, KILN_NARROW_BLOCK});
    if (index > 0 && operands.out.empty())
      blocks[index].reset();
  }
  const Counters counters(kNarrowLaunches, options);
  counters.zero(stages[0].launcher());
  for (int index = 0; index < kNarrowLaunches; ++index)
    if (blocks[index])
      counters.launch(index, stages[index].launcher(), *blocks[index]);
  status.report(words);
}

} // namespace kiln::attention
