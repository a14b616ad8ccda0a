#include "runtime/Attention/Plans/Forward.h"

#include "runtime/Attention/Plans/BlockMask.h"
#include "runtime/Attention/Plans/Decoder.h"
#include "runtime/Attention/Plans/Narrower.h"
#include "runtime/Attention/Plans/Prefixes.h"
#include "runtime/Attention/Plans/Splitter.h"
#include "runtime/Attention/Plans/Turner.h"
#include "runtime/Attention/Run/Status.h"
#include "runtime/Devices/Overlap.h"

namespace kiln::attention {

/// An invariant plan cannot choose its tiles by the batch, so each sequence's own queries decide:
/// with more than this, it goes to a kernel for prompts.
constexpr int64_t kLongestReply = 256;

static Module attendingModule(const Configuration &given) {
  nlohmann::json constants = given.constants();
  constants["OUT_T"] = spell(given.outDtype);
  constants["KV_T"] = spell(given.kvDtype);
  if (given.keyDtype != given.kvDtype)
    constants["KEY_T"] = spell(given.keyDtype);
  constants["FEW_ROWS"] = given.fewRows;
  constants["PAGE_SIZE"] = given.pageSize;
  constants["FOLD_HEADS"] = given.foldsHeads;
  constants["POSITIVE_SCALE"] = given.isScalePositive;
  constants["qv"] = given.hook("qv");
  constants["sinks"] = given.hook("sinks");
  constants["splits"] = given.splits == KILN_SPLITS_NONE ? "Whole" : "Splits";
  constants["statistics"] = given.isDelayed       ? "Reciprocals"
                            : given.hasStatistics ? "Statistics"
                                                  : "None";
  constants["remainder"] = given.hasRemainder ? "Remainder" : "None";
  addBlockHook(constants, given, Listed::Keys);
  if (given.turnsValues)
    constants["turned"] = "TurnedValues";
  if (given.hasRoughWeights)
    constants["EXACT_WEIGHTS"] = false;
  else if (given.shiftsLse())
    constants["shift"] = "RowShift";

  // Such plans promise one another's bits, so none may have tiles of its own.
  const bool isInvariant =
      given.splits == KILN_SPLITS_INVARIANT || (given.splits == KILN_SPLITS_NONE && given.fewRows);
  if (isInvariant)
    constants["INVARIANT"] = true;
  return {"attention_forward", constants, given.mods, !isInvariant};
}

std::vector<Module> ForwardPlan::repliesAndPrompts(const Module &invariant) {
  Module replies = invariant, prompts = invariant;
  replies.constants["query_lengths"].push_back("Replies");
  prompts.constants["query_lengths"].push_back("Prompts");
  prompts.constants.update({{"FEW_ROWS", false}, {"FOLD_HEADS", false}, {"splits", "Whole"}});
  return {replies, prompts};
}

std::vector<Module> ForwardPlan::modules(const Configuration &given) {
  const Configuration multiplying = given.multiplying();
  std::vector modules{attendingModule(multiplying)};
  if (given.decodeRows > 0)
    return Decoder::modules(modules.front(), given.decodeRows, given.sharesPrefixes,
                            given.deviceType == KILN_DEVICE_CPU);
  if (given.routesPrompts)
    modules = repliesAndPrompts(modules.front());
  const auto add = [&](const auto &more) { std::ranges::copy(more, std::back_inserter(modules)); };
  if (given.narrows)
    add(Narrower::modules(given.constants()));
  if (given.turnsValues)
    modules.push_back(Turner::module(modules.front().constants));
  if (given.blockMask == KILN_BLOCK_MASK_BUILT)
    modules.push_back(blockMaskBuilder(modules.front(), Listed::Keys));
  if (given.splits != KILN_SPLITS_NONE)
    add(Splitter::modules(given.splits, modules.front().constants));
  return modules;
}

struct ForwardPlan::Kernels {
  explicit Kernels(const Configuration &given) : Kernels(given, {modules(given), given.device()}) {}

  Kernels(const Configuration &given, Loader loader)
      : attend(loader.next()), status(given), blockQ(attend.constant("BLOCK_Q")),
        parts(attend.valueParts()), workers(openDevice(given.device()).workers()) {
    if (given.routesPrompts)
      prompts.emplace(loader.next());
    if (given.narrows)
      narrower.emplace(loader);
    if (given.turnsValues)
      turner.emplace(attend, loader);
    if (given.blockMask == KILN_BLOCK_MASK_BUILT)
      maskBuilder.emplace(loader.next());
    if (given.decodeRows > 0)
      decoder.emplace(attend, given.device());
    else if (given.splits != KILN_SPLITS_NONE)
      splitter.emplace(given, attend, loader);
    if (given.sharesPrefixes)
      prefixes.emplace(given.device(), loader);
    othersCount = loader.counting() > static_cast<int>(attend.counts());
  }

  Step attend;
  Status status;
  int64_t blockQ;
  int64_t parts;
  int64_t workers;
  bool othersCount;
  std::optional<Step> prompts;
  std::optional<Narrower> narrower;
  std::optional<Turner> turner;
  std::optional<Step> maskBuilder;
  std::optional<Splitter> splitter;
  std::optional<Decoder> decoder;
  std::optional<Prefixes> prefixes;
};

struct ForwardPlan::Layout {
  Shape shape;
  Deal deal;
  bool counts; ///< Whether the kernel that attends takes one of `counters`.
  Tensor counters;
  std::optional<Splitter::Room> pieces;
  std::optional<Narrowed> narrowed;
  bool shares = false; ///< Whether the kernels for prefixes run.
};

ForwardPlan::ForwardPlan(Options given, Lookup lookup)
    : options(std::move(given)), kernels(kernelsFor<Kernels>(options.compiled, lookup)) {}

const kiln_image &ForwardPlan::image() const { return kernels->attend.launcher().image(); }

ForwardPlan::Layout ForwardPlan::layOut(Operands &operands, const Arguments &arguments,
                                        Workspace &workspace) const {
  Layout layout;
  const Shape &shape = layout.shape = takeProblem(operands, options, arguments);
  const int64_t batch = shape.batch.extent, heads = shape.heads.extent;
  const int64_t group = std::max<int64_t>(heads / std::max<int64_t>(shape.kvHeads.extent, 1), 1);
  layout.deal = {options.query_layout, batch, kernels->blockQ, options.fold_heads ? group : 1,
                 kernels->parts};
  if (options.has_key_indices)
    layout.deal.block = std::min(kernels->blockQ, group);
  // A block that has its multiprocessor to itself gains nothing from drawing a second ticket.
  const bool isShort = checkTickets(operands["q"], layout.deal) <= 2 * kernels->workers &&
                       kernels->attend.launcher().isAloneOnWorker();
  layout.counts = kernels->attend.counts() && !kernels->splitter && !isShort;

  layout.counters = Launches::carve(workspace, layout.counts || kernels->othersCount);
  if (kernels->splitter)
    layout.pieces = kernels->splitter->carve(workspace, batch,
                                             shape.querySlabs.extent * shape.queries.extent, heads);
  if (kernels->decoder)
    kernels->decoder->pass(operands, options, shape, kernels->decoder->carve(workspace));
  if (arguments.step)
    operands.read("step", takeStep(arguments.step, shape, options.device));
  if (const auto &prefixes = kernels->prefixes) {
    Prefixes::Room room = prefixes->carve(workspace, batch);
    room.table = arguments.step ? operands["step"] : room.table;
    layout.shares = prefixes->pass(operands, options, shape, room);
  }
  if (kernels->narrower)
    layout.narrowed.emplace(operands, options, shape, arguments, workspace, Operands::Use::Written);
  if (kernels->turner)
    kernels->turner->provide(operands, options, shape, workspace);
  provideKeyBlocks(operands, options, shape, arguments, workspace);
  return layout;
}

size_t ForwardPlan::workspaceBytes(const Arguments &arguments) const {
  Operands operands;
  Workspace workspace(options.device);
  layOut(operands, arguments, workspace);
  return workspace.bytes();
}

size_t ForwardPlan::workspaceBytes(int64_t batch, int64_t queries, int64_t heads) const {
  Workspace workspace(options.device);
  const auto &splitter = kernels->splitter;
  Launches::carve(workspace, kernels->othersCount || (kernels->attend.counts() && !splitter));
  if (splitter)
    splitter->carve(workspace, batch, queries, heads);
  if (kernels->decoder)
    kernels->decoder->carve(workspace);
  if (kernels->prefixes)
    kernels->prefixes->carve(workspace, batch);
  return workspace.bytes();
}

void ForwardPlan::takeResults(Operands &operands, const Shape &shape,
                              const Arguments &arguments) const {
  const Axes rows{shape.querySlabs, shape.heads, shape.queries};
  const Axes outs{shape.querySlabs, shape.queries, shape.heads, shape.valueDim};
  const Tensor &out = operands.write("out", takeOutput("out", arguments.out, outs));
  if (isAnnounced("remainder", arguments.remainder, options.has_remainder, "has_remainder"))
    operands.write("remainder.lost", takeOutput("remainder", arguments.remainder, outs));
  if (arguments.lse && options.without_lse)
    refuse("lse: the plan's without_lse promises that there is none");
  operands.write("lse", arguments.lse ? takeOutput("lse", arguments.lse, rows)
                                      : nothing("lse", KILN_DTYPE_F32, options.device, 3));
  if (isAnnounced("highest", arguments.highest, options.has_statistics, "has_statistics"))
    operands.write("statistics.highest", takeOutput("highest", arguments.highest, rows));
  if (isAnnounced("total", arguments.total, options.has_statistics, "has_statistics"))
    operands.write("statistics.total", takeOutput("total", arguments.total, rows));

  // A ticket is done with its queries when it writes their results, and in one part no other
  // ticket reads them.
  operands.expectApart([&](const Tensor &written, const Tensor &other) {
    const std::string_view name = other.name;
    return &written == &out && (name == "q" || name == "qv") && kernels->parts == 1 &&
           (!kernels->prompts || kernels->prompts->valueParts() == 1) && coincide(out, other);
  });
}

void ForwardPlan::planStep(const Arguments &arguments, const kiln_launch_options &launch) const {
  Operands operands;
  Workspace workspace(options.device, launch);
  const Layout layout = layOut(operands, arguments, workspace);
  const Tensor &table =
      operands.write("prefixes.table", takeStep(arguments.step, layout.shape, options.device));
  operands.expectApart(
      [](const Tensor &, const Tensor &other) { return std::string_view(other.name) == "step"; });
  workspace.check();

  Launches launches(layout.counters);
  if (layout.shares && !operands["q"].empty()) {
    launches.add(kernels->prefixes->find, operands);
    launches.enqueue(launch);
  } else { // Nothing may remain of an earlier step.
    kernels->attend.launcher().zero(table.data, KILN_STEP_SPARE_COLUMNS, launch);
  }
}

void ForwardPlan::run(Operands &operands, const Arguments &arguments,
                      const kiln_launch_options &launch) const {
  Workspace workspace(options.device, launch);
  const auto [shape, deal, counts, counters, pieces, narrowed, shares] =
      layOut(operands, arguments, workspace);
  takeResults(operands, shape, arguments);
  workspace.check(pieces ? "; kiln_plan_workspace_bytes_for gives the size for the largest batch"
                         : "");
  StatusWords words{};
  operands.pass("status", kernels->status.view(words));

  Launches launches(counters);
  const bool hasWork = !operands["q"].empty();
  if (narrowed) {
    kernels->narrower->add(launches, operands, options, shape, *narrowed);
    narrowed->replaceInputs(operands);
  }
  if (kernels->turner)
    kernels->turner->add(launches, operands, options, shape);
  if (kernels->maskBuilder)
    launches.add(*kernels->maskBuilder, operands, hasWork);
  if (kernels->prompts) {
    operands.pass("query_lengths.longest_reply", kLongestReply);
    if (const Tensor &q = operands["q"]; q.shape[kToken] > kLongestReply) {
      const Step &prompts = *kernels->prompts;
      checkTickets(q,
                   {deal.layout, deal.batch, prompts.constant("BLOCK_Q"), 1, prompts.valueParts()});
      launches.add(prompts, operands, hasWork);
    }
  }
  if (shares && !arguments.step)
    launches.add(kernels->prefixes->find, operands, hasWork);
  if (shares)
    launches.add(kernels->prefixes->attend, operands, hasWork);
  if (pieces)
    kernels->splitter->addAround(kernels->attend, launches, operands, options, shape, deal,
                                 *pieces);
  else if (counts)
    launches.add(kernels->attend, operands, hasWork);
  else
    launches.addWithCounter(kernels->attend, operands, hasWork, nullptr);
  launches.enqueue(launch);
  kernels->status.report(words);
}

} // namespace kiln::attention
