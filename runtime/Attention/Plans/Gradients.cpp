#include "runtime/Attention/Plans/Gradients.h"

#include "runtime/Attention/Plans/BlockMask.h"
#include "runtime/Attention/Run/Limits.h"

namespace kiln::attention {
namespace {

/// One kernel's registers hold the gradients of both keys and values up to this width in all.
constexpr int kMaxJointWidth = 256;
/// Hopper's workers hold no operands, which leaves room for more.
constexpr int kMaxJointWidthOnHopper = 320;
/// There, late warpgroups can also share two totals of exactly this width.
constexpr int kLateWidth = 256;
/// In fp8 with no digests, they also hold what it takes to measure each tile.
constexpr int kMaxJointFp8Width = 192;
/// A wider gradient takes several tickets.
constexpr int kWidestTotal = 256;

/// Those that the kernels for queries and for keys share.
nlohmann::json commonConstants(const BackwardConfiguration &given, const Configuration &forward) {
  const kiln_dtype incoming = given.multipliedIncoming();
  nlohmann::json common = forward.constants();
  common["INCOMING_T"] = spell(incoming);
  common["GRADIENT_T"] = spell(forward.isDelayed ? incoming : forward.outDtype);
  common["incoming_descale"] = hookFor(given.incomingDescaling);
  if (forward.isDelayed)
    common.update({{"SCORE_GRADIENT_T", "e5m2"}, {"round_gradient", "DelayedRounding"}});
  return common;
}

} // namespace

bool BackwardConfiguration::quantizesIncoming() const {
  return (forward.narrows || isFp8(forward.dtype)) && !isFp8(incomingDtype);
}

bool BackwardConfiguration::scatters() const {
  return forward.has("key_indices") && (wants(KILN_GRADIENT_K) || wants(KILN_GRADIENT_V));
}

kiln_dtype BackwardConfiguration::multipliedIncoming() const {
  return quantizesIncoming() ? KILN_DTYPE_E4M3 : incomingDtype;
}

bool GradientKernels::areJoint(const nlohmann::json &common, Target target) {
  const int keys = common.at("HEAD_DIM"), values = common.at("VALUE_DIM");
  if (target.name == kHopperTarget.name && (common.at("T") == "f16" || common.at("T") == "bf16"))
    return keys + values <= kMaxJointWidthOnHopper || (keys == kLateWidth && values == kLateWidth);
  return areJointEverywhere(common);
}

bool GradientKernels::areJointEverywhere(const nlohmann::json &common) {
  const int keys = common.at("HEAD_DIM"), values = common.at("VALUE_DIM");
  const bool measures = common.at("T") == "e4m3" && !Digests::suit(common);
  return keys + values <= (measures ? kMaxJointFp8Width : kMaxJointWidth);
}

std::vector<Module> GradientKernels::keysModules(const Module &keys, bool ofKeys, bool ofValues,
                                                 Target target) {
  const auto giving = [&](bool first, bool second) {
    return keys.with({{"KEY_GRADIENT", first}, {"VALUE_GRADIENT", second}});
  };
  if (ofKeys && ofValues && !areJoint(keys.constants, target))
    return {giving(true, false), giving(false, true)};
  return ofKeys || ofValues ? std::vector{giving(ofKeys, ofValues)} : std::vector<Module>();
}

Module GradientKernels::rowsModule(const nlohmann::json &common, const std::string &outDtype) {
  Module rows{"attention_backward_rows", {{"OUT_T", outDtype}, {"remainder", "None"}}};
  for (const char *name :
       {"INCOMING_T", "STRIDED", "VALUE_DIM", "query_layout", "query_lengths", "incoming_descale"})
    rows.constants[name] = common.at(name);
  return rows;
}

Module GradientKernels::totalsModule(const Module &gradients) {
  const nlohmann::json &common = gradients.constants;
  Module totals{"attention_backward_totals", sequenceConstants(common), gradients.sources, false};
  for (const char *name : {"BIAS_T", "STRIDED", "HEAD_DIM", "visible", "score", "mask_mod",
                           "score_mod", "q_descale", "k_descale"})
    totals.constants[name] = common.at(name);
  totals.constants["key_blocks"] =
      common.value("key_blocks", common.value("query_blocks", nlohmann::json()));
  for (nlohmann::json &hook : totals.constants["score"])
    if (hook == "LearnedBias" || hook == "TiledBias")
      hook = "Bias";
  return totals;
}

Module GradientKernels::twinForHugeRows(Module gradients) {
  gradients.constants["HUGE_ROWS"] = true;
  gradients.isTunable = false;
  return gradients;
}

auto GradientKernels::walks(const BackwardConfiguration &given, Target target) -> Walks {
  const Configuration forward = given.forward.multiplying();
  const nlohmann::json common = commonConstants(given, forward);
  const bool digests = Digests::suit(common);
  Walks walks;
  const auto addWithTwins = [&](Walks givers) {
    for (auto &[walk, module] : givers) {
      if (digests)
        module = Digests::reader(module);
      walks.emplace_back(walk, module);
    }
    for (const auto &[walk, module] : givers)
      if (!forward.isDelayed) // It has no lse to be huge.
        walks.emplace_back(walk, twinForHugeRows(module));
  };
  if (forward.blockMask == KILN_BLOCK_MASK_BUILT)
    for (const Listed listed : {Listed::Keys, Listed::Queries})
      walks.emplace_back(Walk::BlockMask, blockMaskBuilder({{}, common, forward.mods}, listed));

  Module rows = rowsModule(common, spell(forward.outDtype));
  if (forward.isDelayed)
    rows.constants.update({{"statistics", "Reciprocals"}, {"out_descale", "PerHead"}});
  if (forward.hasRemainder)
    rows.constants["remainder"] = "Remainder";
  if (forward.shiftsLse())
    rows.constants["shift"] = "ShiftedLse";
  walks.emplace_back(Walk::Queries, rows);

  Module queries{"attention_backward_queries", common, forward.mods};
  addBlockHook(queries.constants, forward, Listed::Keys);
  if (!forward.isDelayed)
    walks.emplace_back(Walk::Queries, totalsModule(queries));
  if (given.wants(KILN_GRADIENT_SINKS))
    walks.emplace_back(Walk::Sinks, Module{"attention_backward_sinks"});
  if (digests) {
    walks.emplace_back(Walk::Keys, Digests::writer(common, /*ofKeys=*/true));
    if (given.wants(KILN_GRADIENT_K) || given.wants(KILN_GRADIENT_V))
      walks.emplace_back(Walk::Queries, Digests::writer(common, /*ofKeys=*/false));
  }
  if (given.hasCentres)
    queries.constants["centres"] = "Centres";
  if (given.wants(KILN_GRADIENT_BIAS))
    queries.constants["score"].back() = "LearnedBias";
  if (given.scatters())
    queries.constants["key_sums"] = "KeySums";
  if (given.prefersOnePass && QuerySums::suit(queries.constants)) {
    if (given.gradients != KILN_GRADIENT_SINKS)
      addWithTwins({{Walk::Keys, QuerySums::adder(queries, given.gradients)}});
    if (given.wants(KILN_GRADIENT_Q))
      walks.emplace_back(Walk::Queries, QuerySums::finisher(queries));
    return walks;
  }

  Module keys{"attention_backward_keys", common, forward.mods};
  addBlockHook(keys.constants, forward, Listed::Queries);
  if (forward.isDelayed)
    keys.constants["round_weights"] = "DelayedRounding";
  Walks givers; // Those for keys have the longest tickets, so they start first.
  if (!given.scatters())
    for (const Module &each :
         keysModules(keys, given.wants(KILN_GRADIENT_K), given.wants(KILN_GRADIENT_V), target))
      givers.emplace_back(Walk::Keys, each);
  const bool cutsGroups = given.cutsGroups && !givers.empty();
  if (given.wants(KILN_GRADIENT_Q) || given.wants(KILN_GRADIENT_BIAS) || forward.has("score_mod") ||
      given.scatters())
    givers.emplace_back(Walk::Queries, queries);
  addWithTwins(givers);
  if (cutsGroups)
    walks.emplace_back(Walk::Parts, GroupParts::module(common));
  return walks;
}

std::vector<Module> GradientKernels::modules(const BackwardConfiguration &configuration,
                                             Target target) {
  std::vector<Module> modules;
  for (const auto &[walk, module] : walks(configuration, target))
    modules.push_back(module);
  return modules;
}

GradientKernels::GradientKernels(const BackwardConfiguration &configuration, Target target,
                                 Loader &loader)
    : digests(configuration.multipliedIncoming()) {
  int64_t keyBlock = 0;
  for (const auto &[walk, module] : walks(configuration, target)) {
    Step step = loader.next();
    if (walk == Walk::Parts) {
      groupParts.emplace(std::move(step), keyBlock, configuration.forward.device());
      continue;
    }
    anyLearns |= step.learns();
    isOnePass |= module.name == "attention_backward_all";
    digests.note(module, step);
    const int64_t block = step.constant(walk == Walk::Queries ? "BLOCK_Q" : "BLOCK_K");
    keyBlock = walk == Walk::Keys ? block : keyBlock;
    const bool isIndependent =
        module.name == "attention_backward_keys" || module.name == "attention_backward_queries";
    walkers.push_back({walk, std::move(step), block, isIndependent});
  }
}

const kiln_image *GradientKernels::image(size_t index) const {
  return index < walkers.size() ? &walkers[index].step.launcher().image() : nullptr;
}

void GradientKernels::provide(Operands &operands, const Options &options, const Shape &shape,
                              Workspace &workspace) const {
  digests.provide(operands, options, shape, workspace);
  if (groupParts)
    GroupParts::provide(operands, options, shape, workspace);
  if (!isOnePass)
    return;
  const QuerySums found(workspace, options, shape.querySlabs.extent, shape.queries.extent,
                        shape.heads.extent);
  operands.pass("query_sums", found.sums);
  operands.pass("query_shares", found.shares);
}

void GradientKernels::carveSums(Workspace &workspace, const Options &options, int64_t batch,
                                int64_t queries, int64_t heads) const {
  if (groupParts)
    workspace.carve(KILN_DTYPE_I8, {{"bytes", GroupParts::kMostBytes}});
  if (isOnePass)
    std::ignore = QuerySums(workspace, options, batch, queries, heads);
}

void GradientKernels::add(Launches &launches, Operands &operands, const Options &options,
                          const Shape &shape) const {
  operands.pass("any_huge", launches.zeroedWord());
  if (isOnePass)
    launches.zero(operands["query_shares"]);
  const int64_t parts = divideUp(std::max(options.head_dim, options.value_dim), kWidestTotal);
  Operands parted(&operands);
  Tensor q = operands["q"];
  if (q.shape[kHead] == 0) // The keys still get zeros, as they do from heads with no queries.
    q.shape[kHead] = shape.kvHeads.extent, q.shape[kToken] = 0;
  parted.pass("q", q);
  parted.pass("group", q.shape[kHead] / std::max<int64_t>(shape.kvHeads.extent, 1));
  const bool isCut = groupParts && groupParts->cut(operands, parted, options, shape);
  for (const auto &[walk, step, block, isIndependent] : walkers) {
    const Tensor &walked = walk == Walk::Keys    ? operands["k"]
                           : walk == Walk::Sinks ? operands["sinks.logits"]
                                                 : operands["q"];
    if (walk == Walk::Queries || walk == Walk::Keys)
      checkTickets(walked, {walk == Walk::Keys ? options.key_layout : options.query_layout,
                            shape.batch.extent, block, 1, parts});
    if (isIndependent)
      launches.addIndependent(step, parted, !walked.empty());
    else
      launches.add(step, parted, !walked.empty());
  }
  if (isCut)
    groupParts->addSum(launches, operands, parted);
}

} // namespace kiln::attention
