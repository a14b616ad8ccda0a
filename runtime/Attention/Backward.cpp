#include "runtime/Attention/Backward.h"

#include <limits>

#include "runtime/Attention/BlockMask.h"
#include "runtime/Attention/Checks.h"
#include "runtime/Attention/Counters.h"
#include "runtime/Attention/Limits.h"
#include "runtime/Devices/Overlap.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {
namespace {

using Json = nlohmann::json;

constexpr int kMaxHeadSize = 256;
/// One kernel's registers hold the gradients of both keys and values up to this width in all.
constexpr int kMaxJointWidth = 256;
/// In fp8 they also hold each product, until it is added to its total.
constexpr int kMaxJointFp8Width = 192;

/// The workspace starts with a counter for each launch, and a word that says whether any lse is
/// huge. The row terms follow.
constexpr size_t kZeroedWords = BackwardPlan::kMaxSteps + 1;
constexpr size_t kLaunchBytes = Counters::bytesFor(kZeroedWords);

} // namespace

BackwardPlan::BackwardPlan(const Recipe &forward, const kiln_backward_options &options)
    : recipe(forward), gradients(options.gradients), deterministic(options.deterministic),
      hasCentres(options.has_key_centres), incomingDtype(options.out_gradient_dtype),
      gradientDtype(recipe.options.out_dtype), incomingBlock(options.out_gradient_block),
      status(recipe) {
  if (gradients == 0)
    gradients = KILN_GRADIENT_Q | KILN_GRADIENT_K | KILN_GRADIENT_V;
  checkOptions();
  checkFp8();
  loadSteps();
}

void BackwardPlan::checkOptions() const {
  const kiln_plan_options &forward = recipe.options;
  if (recipe.hasPages())
    refuse("key_layout: keys in pages have no backward pass");
  for (const auto &[name, isSet] :
       {std::pair("kv_dtype", forward.kv_dtype != forward.dtype), std::pair("qv", forward.has_qv),
        std::pair("cache_batch_idx", forward.has_cache_batch_idx),
        std::pair("cache_leftpad", forward.has_cache_leftpad),
        std::pair("cp_world_size", forward.cp_world_size > 0)})
    if (isSet)
      refuse("{}: it is for serving, and has no backward pass", name);
  for (const auto &[name, size] :
       {std::pair("head_dim", forward.head_dim), std::pair("value_dim", forward.value_dim)})
    if (size > kMaxHeadSize)
      refuse("{}: the backward pass takes 1 to {}, got {}", name, kMaxHeadSize, size);
  if (gradients >= 2 * KILN_GRADIENT_SINKS)
    refuse("gradients: {} has a flag that is no kiln_gradient", gradients);
  if (wants(KILN_GRADIENT_BIAS) && forward.bias_dtype == kiln_dtype{})
    refuse("bias: its gradient is wanted, but there is none");
  if (wants(KILN_GRADIENT_SINKS) && !forward.has_sinks)
    refuse("sinks: their gradient is wanted, but there are none");
}

void BackwardPlan::checkFp8() {
  const kiln_plan_options &forward = recipe.options;
  if (incomingDtype == kiln_dtype{})
    incomingDtype = forward.dtype;
  if (isFp8(forward.dtype) ? !isFp8(incomingDtype) : incomingDtype != forward.dtype)
    refuse("out_gradient_dtype: expected {}, got {}",
           isFp8(forward.dtype) ? "e4m3 or e5m2" : spell(forward.dtype), spell(incomingDtype));
  if (incomingBlock != 0)
    expectFp8Inputs("out_gradient_block", forward.dtype);
  if (recipe.isDelayed)
    gradientDtype = incomingDtype;
  else if (isFp8(forward.out_dtype) || forward.has_out_scale)
    refuse("{}: the backward pass needs an out that is unscaled, and wider than fp8",
           forward.has_out_scale ? "out_scale" : "out_dtype");
}

Json BackwardPlan::commonConstants() const {
  Json common = recipe.constants();
  common["INCOMING_T"] = spell(incomingDtype);
  common["GRADIENT_T"] = spell(gradientDtype);
  common["incoming_descale"] =
      isFp8(incomingDtype) ? descaleHook("out_gradient_block", incomingBlock) : "unscaled";
  if (recipe.isDelayed)
    common.update({{"SCORE_GRADIENT_T", "e5m2"}, {"round_gradient", "DelayedRounding"}});
  return common;
}

Module BackwardPlan::rowsModule(const Json &common, const std::string &outDtype) {
  Module rows{"attention_backward_rows", {{"OUT_T", outDtype}, {"remainder", "None"}}};
  for (const char *name :
       {"INCOMING_T", "STRIDED", "VALUE_DIM", "query_layout", "query_lengths", "incoming_descale"})
    rows.constants[name] = common.at(name);
  return rows;
}

Module BackwardPlan::totalsModule(const Module &gradients) {
  const Json &common = gradients.constants;
  Module totals{"attention_backward_totals", sequenceConstants(common), gradients.sources, false};
  for (const char *name : {"BIAS_T", "STRIDED", "HEAD_DIM", "visible", "score", "mask_mod",
                           "score_mod", "q_descale", "k_descale"})
    totals.constants[name] = common.at(name);
  totals.constants["key_blocks"] = common.value("key_blocks", common.value("query_blocks", Json()));
  for (Json &hook : totals.constants["score"])
    if (hook == "LearnedBias")
      hook = "Bias";
  return totals;
}

Module BackwardPlan::twinForHugeRows(Module gradients) {
  gradients.constants["HUGE_ROWS"] = true;
  gradients.isTunable = false;
  return gradients;
}

void BackwardPlan::loadSteps() {
  const kiln_device device = recipe.options.device;
  std::vector<Walk> walks;
  std::vector<Module> modules;
  const auto start = [&](Walk walk, Module module) {
    walks.push_back(walk);
    modules.push_back(std::move(module));
  };
  const auto startWithTwin = [&](Walk walk, const Module &module) {
    start(walk, module);
    if (!recipe.isDelayed) // It has no lse to be huge.
      start(walk, twinForHugeRows(module));
  };
  if (recipe.options.block_mask == KILN_BLOCK_MASK_BUILT)
    for (const Listed listed : {Listed::Keys, Listed::Queries})
      start(Walk::BlockMask, blockMaskBuilder(recipe, listed));
  const Json common = commonConstants();
  const auto startKeys = [&](bool keys, bool values) {
    Json constants = common;
    constants["KEY_GRADIENT"] = keys;
    constants["VALUE_GRADIENT"] = values;
    addBlockHook(constants, recipe, Listed::Queries);
    if (recipe.isDelayed)
      constants["round_weights"] = "DelayedRounding";
    if (keys || values)
      startWithTwin(Walk::Keys, {"attention_backward_keys", constants, recipe.mods});
  };

  Module rows = rowsModule(common, spell(recipe.options.out_dtype));
  if (recipe.isDelayed)
    rows.constants.update({{"statistics", "Reciprocals"}, {"out_descale", "PerHead"}});
  if (recipe.options.has_remainder)
    rows.constants["remainder"] = "Remainder";
  start(Walk::Queries, rows);

  Module queries{"attention_backward_queries", common, recipe.mods};
  addBlockHook(queries.constants, recipe, Listed::Keys);
  if (!recipe.isDelayed)
    start(Walk::Queries, totalsModule(queries));
  if (hasCentres)
    queries.constants["centres"] = "Centres";
  if (wants(KILN_GRADIENT_BIAS))
    queries.constants["score"].back() = "LearnedBias";
  if (wants(KILN_GRADIENT_Q) || wants(KILN_GRADIENT_BIAS) || recipe.mods.contains("score_mod"))
    startWithTwin(Walk::Queries, queries);

  if (common.at("HEAD_DIM").get<int>() + common.at("VALUE_DIM").get<int>() <=
      (isFp8(incomingDtype) ? kMaxJointFp8Width : kMaxJointWidth)) {
    startKeys(wants(KILN_GRADIENT_K), wants(KILN_GRADIENT_V));
  } else {
    startKeys(wants(KILN_GRADIENT_K), false);
    startKeys(false, wants(KILN_GRADIENT_V));
  }
  if (wants(KILN_GRADIENT_SINKS))
    start(Walk::Sinks, {"attention_backward_sinks"});

  for (kiln_image &image : obtainModules(modules, device)) {
    const Walk walk = walks[steps.size()];
    Stage stage(std::move(image), device);
    if (deterministic && stage.learns())
      refuse("score_mod: the gradients of what it captures are summed in no fixed order, but the "
             "plan is deterministic");
    const int64_t block = stage.constant(walk == Walk::Queries ? "BLOCK_Q" : "BLOCK_K");
    steps.push_back({walk, std::move(stage), block});
  }
}

const kiln_image *BackwardPlan::image(size_t index) const {
  return index < steps.size() ? &steps[index].stage.launcher().image() : nullptr;
}

size_t BackwardPlan::workspaceBytes(int64_t slabs, int64_t queries, int64_t heads) {
  size_t bytes = 2 * sizeof(float);
  for (const int64_t count : {slabs, queries, heads})
    if (__builtin_mul_overflow(bytes, count, &bytes))
      return std::numeric_limits<size_t>::max();
  return kLaunchBytes + std::min(bytes, std::numeric_limits<size_t>::max() - kLaunchBytes);
}

Tensor BackwardPlan::rowTerms(const Shape &shape, const kiln_tensor *given,
                              const kiln_launch_options &options) const {
  if (given)
    return takeOutput("row_terms", given,
                      {shape.querySlabs, shape.heads, {"terms", 2}, shape.queries});

  const int64_t slabs = shape.querySlabs.extent, heads = shape.heads.extent;
  const int64_t queries = shape.queries.extent;
  char *terms =
      static_cast<char *>(checkedWorkspace(options, workspaceBytes(slabs, queries, heads)));
  return {{.data = terms + kLaunchBytes,
           .dtype = KILN_DTYPE_F32,
           .device = recipe.options.device,
           .rank = 4,
           .shape = {slabs, heads, 2, queries},
           .strides = {heads * 2 * queries, 2 * queries, queries, 1}},
          "workspace"};
}

void BackwardPlan::takeGradients(Operands &operands, const Shape &shape,
                                 const kiln_backward_arguments &arguments) const {
  const kiln_plan_options &forward = recipe.options;
  const auto output = [&](kiln_gradient flag, const char *name, const kiln_tensor *given,
                          Axes axes) {
    return isAnnounced(name, given, wants(flag), "gradients")
               ? takeOutput(name, given, axes)
               : nothing(name, gradientDtype, forward.device, static_cast<int>(axes.size()));
  };
  operands.qGradient = output(KILN_GRADIENT_Q, "q_gradient", arguments.q_gradient,
                              {shape.querySlabs, shape.queries, shape.heads, shape.headDim});
  operands.kGradient = output(KILN_GRADIENT_K, "k_gradient", arguments.k_gradient,
                              {shape.keySlabs, shape.keys, shape.kvHeads, shape.headDim});
  operands.vGradient = output(KILN_GRADIENT_V, "v_gradient", arguments.v_gradient,
                              {shape.keySlabs, shape.keys, shape.kvHeads, shape.valueDim});
  operands.sinksGradient =
      output(KILN_GRADIENT_SINKS, "sinks_gradient", arguments.sinks_gradient, {shape.heads});

  if (!isAnnounced("bias_gradient", arguments.bias_gradient, wants(KILN_GRADIENT_BIAS),
                   "gradients"))
    return;
  const Axis keys{"keys", operands.bias.shape[3]};
  operands.biasGradient = broadcast("bias_gradient", arguments.bias_gradient,
                                    {shape.querySlabs, shape.heads, shape.queries, keys});
  if (deterministic && Footprint(operands.biasGradient).overlapsItself())
    refuse("bias_gradient: one that broadcasts is summed in no fixed order, but the plan is "
           "deterministic; give it every axis in full, and sum it afterwards");
}

void BackwardPlan::run(const kiln_plan_arguments &forward, const kiln_backward_arguments &arguments,
                       const kiln_launch_options &options) const {
  Operands operands;
  run(operands, forward, arguments, options);
}

void BackwardPlan::run(Operands &operands, const kiln_plan_arguments &forward,
                       const kiln_backward_arguments &arguments,
                       const kiln_launch_options &options) const {
  const kiln_plan_options &planned = recipe.options;
  const Shape shape = takeProblem(operands, recipe, forward);
  const Axes outs{shape.querySlabs, shape.queries, shape.heads, shape.valueDim};
  const Axes rows{shape.querySlabs, shape.heads, shape.queries};

  operands.out = take("out", forward.out, outs);
  if (isAnnounced("remainder", forward.remainder, planned.has_remainder, "has_remainder"))
    operands.remainder = take("remainder", forward.remainder, outs);
  operands.outGradient = take("out_gradient", arguments.out_gradient, outs);
  if (arguments.out_gradient_descale)
    expectFp8Inputs("out_gradient_descale", planned.dtype);
  operands.incomingDescale =
      takeDescale("out_gradient_descale", arguments.out_gradient_descale,
                  {planned.device, planned.query_layout, shape.batch, shape.queries, shape.heads},
                  incomingBlock);
  operands.lse = recipe.isDelayed ? nothing("lse", KILN_DTYPE_F32, planned.device, 3)
                                  : take("lse", forward.lse, rows);
  operands.lseGradient = arguments.lse_gradient
                             ? take("lse_gradient", arguments.lse_gradient, rows)
                             : nothing("lse_gradient", KILN_DTYPE_F32, planned.device, 3);
  takeGradients(operands, shape, arguments);
  operands.keyBlocks = takeKeyBlocks(recipe, shape, forward);
  operands.queryBlocks = takeBlockLists(recipe, shape, Listed::Queries,
                                        {arguments.q_num_blocks, arguments.q_indices,
                                         arguments.full_q_num_blocks, arguments.full_q_indices});
  if (isAnnounced("key_centres", arguments.key_centres, hasCentres, "has_key_centres"))
    operands.centres =
        take("key_centres", arguments.key_centres, {shape.batch, shape.kvHeads, shape.headDim});
  operands.rowTerms = rowTerms(shape, arguments.row_terms, options);
  const Counters counters(kZeroedWords, options);
  operands.anyHuge = {{counters.at(kMaxSteps), KILN_DTYPE_I32, planned.device, 1, {1}, {1}},
                      "workspace"};
  const auto written = std::to_array<const Tensor *>({&operands.qGradient, &operands.kGradient,
                                                      &operands.vGradient, &operands.biasGradient,
                                                      &operands.sinksGradient, &operands.rowTerms});
  expectApartFromProblem(written, operands);
  expectApart(written,
              {{&operands.q, &operands.out, &operands.remainder, &operands.lse,
                &operands.outGradient, &operands.lseGradient, &operands.incomingDescale.factors}});
  StatusWords words{};
  operands.status = status.view(words);

  // Everything is checked before anything is launched.
  std::array<std::optional<ArgumentBlock>, kMaxSteps> blocks;
  for (size_t index = 0; index < steps.size(); ++index) {
    const auto &[walk, stage, block] = steps[index];
    blocks[index] = stage.bind(operands);
    if (walk == Walk::Queries)
      checkTickets(operands.q, {planned.query_layout, shape.batch.extent, block});
    if (walk == Walk::Keys)
      checkTickets(operands.k, {planned.key_layout, shape.batch.extent, block});
    const Tensor &walked =
        walk == Walk::Keys ? operands.k : (walk == Walk::Sinks ? operands.sinks : operands.q);
    if (walked.empty())
      blocks[index].reset();
  }
  counters.zero(steps.front().stage.launcher());
  for (size_t index = 0; index < steps.size(); ++index)
    if (blocks[index])
      counters.launch(index, steps[index].stage.launcher(), *blocks[index]);
  status.report(words);
}

} // namespace kiln::attention
