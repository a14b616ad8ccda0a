#include "runtime/Attention/Plans/Splitter.h"

#include <algorithm>

namespace kiln::attention {
namespace {

constexpr int kLeastBalancedKeys = 256;
constexpr int kLeastInvariantKeys = 1024;

/// On a GPU, pieces cost two launches. For 16 bits at a width of 128, they first pay at so many
/// keys.
constexpr int64_t kBriefKeys = 1536, kBriefWidth = 128, kProductsInF32 = 6;

// Invariant splits need room for the worst case, which these bound.
constexpr int kMostInvariantPieces = 16;
constexpr int kMostInvariantQueries = 8;

// Balanced splits make about 2 tickets for each worker, and give one sequence half of the room.
constexpr int kBalancedTiles = 4;
constexpr int kMostBalancedBytes = 32 << 20;

/// attention_split counts these in f32.
constexpr int64_t kMostPartialTokens = int64_t{1} << 24;

constexpr int kTableRows = 4;
/// A table has a column for each sequence, two for the margins of a packed q, and one of zeros.
constexpr int kSpareColumns = 3;

int64_t briefKeysOf(const Configuration &given) {
  const int64_t cost = std::max<int64_t>(given.valueWidth, kBriefWidth) *
                       (given.dtype == KILN_DTYPE_F32 ? kProductsInF32 : 1);
  return given.deviceType == KILN_DEVICE_CPU ? 0 : kBriefKeys * kBriefWidth / cost;
}

} // namespace

std::array<Module, 2> Splitter::modules(kiln_splits splits, const nlohmann::json &forward) {
  Module split{"attention_split", sequenceConstants(forward)};
  split.constants["KV_T"] = forward.value("KEY_T", forward.at("KV_T"));
  split.constants["rule"] = splits == KILN_SPLITS_INVARIANT ? "Invariant" : "Balanced";
  return {split, mergeModule(forward)};
}

Module Splitter::mergeModule(const nlohmann::json &forward) {
  Module merge{"attention_merge",
               {{"OUT_T", forward.at("OUT_T")}, {"query_layout", forward.at("query_layout")}}};
  for (const char *hook : {"remainder", "shift"})
    if (forward.value(hook, "None") != "None")
      merge.constants[hook] = forward.at(hook);
  return merge;
}

Splitter::Splitter(const Configuration &configuration, const Step &attend, Loader &loader)
    : split(loader.next()), merge(loader.next()),
      isInvariant(configuration.splits == KILN_SPLITS_INVARIANT),
      workers(openDevice(configuration.device()).workers() * attend.residents()),
      blockQ(attend.constant("BLOCK_Q")), width(configuration.valueWidth),
      mergeHeads(merge.constant("ROWS")), mergeColumns(merge.constant("COLUMNS")),
      mergeCrew(merge.constant("CREW")), briefKeys(briefKeysOf(configuration)) {}

int64_t Splitter::leastKeys(const Options &options) const {
  const int usual = isInvariant ? kLeastInvariantKeys : kLeastBalancedKeys;
  return options.split_keys > 0 ? options.split_keys : usual;
}

/// By one query. Invariant pieces go by all that a sequence's queries see.
int64_t Splitter::mostKeysSeen(const Options &options, const Shape &shape) const {
  const int64_t keys = shape.scoreKeys.extent;
  const auto reach = options.reach();
  return reach && options.leadingKeys == 0 && !isInvariant ? std::min(keys, *reach + 1) : keys;
}

int64_t Splitter::partialRows(int64_t batch, int64_t queries, int64_t heads) const {
  if (!isInvariant)
    return std::min(kBalancedTiles * workers * blockQ, kMostBalancedBytes / (4 * (width + 2)));
  const double few =
      std::min(static_cast<double>(queries), static_cast<double>(batch) * kMostInvariantQueries);
  return static_cast<int64_t>(
      std::clamp(few * kMostInvariantPieces * static_cast<double>(heads), 0.0, 0x1p62));
}

Splitter::Room Splitter::carve(Workspace &workspace, int64_t batch, int64_t queries,
                               int64_t heads) const {
  const Axis rows{"rows", partialRows(batch, queries, heads)};
  const Axis columns{"columns", std::min(batch, INT64_MAX - kSpareColumns) + kSpareColumns};
  return {workspace.carve(KILN_DTYPE_I32, {{"words", 4}}),
          workspace.carve(KILN_DTYPE_I32, {{"rows", kTableRows}, columns}),
          workspace.carve(KILN_DTYPE_F32, {rows, {"width", width}}),
          workspace.carve(KILN_DTYPE_F32, {rows}), workspace.carve(KILN_DTYPE_F32, {rows})};
}

void Splitter::addAround(const Step &attend, Launches &launches, const Operands &problem,
                         const Options &options, const Shape &shape, const Deal &deal,
                         const Room &room) const {
  const Tensor &q = problem["q"];
  const int64_t heads = q.shape[kHead], tokens = room.total.shape[0] / std::max<int64_t>(heads, 1);
  if (tokens > kMostPartialTokens)
    refuse("q: {} queries are too many for invariant splits; split the batch",
           q.shape[kSlab] * q.shape[kToken]);
  if (isInvariant)
    checkTickets(
        q, {deal.layout, deal.batch, deal.block, deal.fold, deal.parts * kMostInvariantPieces});

  const int64_t keys = mostKeysSeen(options, shape), least = leastKeys(options);
  const bool mayChoose = !isInvariant && options.split_keys == 0;
  const bool cuts = keys >= 2 * least && !(mayChoose && keys <= briefKeys);
  // With no table, tickets are not balanced, and some have no work. That suits only brief calls.
  const int64_t rounds = divideUp(checkTickets(q, deal), workers);
  const bool hasTable = cuts || (attend.counts() && rounds * keys > briefKeys);

  Operands own(&problem);
  // The kernel that attends has these in a hook, and the other two as parameters.
  const auto share = [&](Name field, Name parameter, const Tensor &flat,
                         std::initializer_list<int64_t> shape) {
    own.pass(parameter, own.pass(field, reshaped(flat, shape)));
  };
  const int64_t columns = deal.batch + (deal.layout == KILN_LAYOUT_PACKED ? kSpareColumns : 1);
  share("splits.table", "table", room.table, {kTableRows, hasTable ? columns : 0});
  share("splits.partial", "partial", room.partial, {1, tokens, heads, width});
  share("splits.highest", "partial_highest", room.highest, {1, heads, tokens});
  share("splits.total", "partial_total", room.total, {1, heads, tokens});
  own.pass("counter", room.counter);
  own.pass("room", cuts ? tokens : 0);
  own.pass("fold", deal.fold);
  own.pass("heads", heads / deal.fold * deal.parts);
  own.pass("block", deal.block);
  own.pass("merge_runs", divideUp(heads, mergeHeads) * divideUp(width, mergeColumns));
  own.pass("merge_crew", mergeCrew);
  own.pass("rule.workers", workers);
  own.pass("rule.least", least);
  own.pass("rule.most_pieces", int64_t{kMostInvariantPieces});
  own.pass("rule.most_queries", int64_t{kMostInvariantQueries});

  if (hasTable)
    launches.add(split, own, !q.empty());
  launches.addWithCounter(attend, own, !q.empty(), hasTable ? room.counter.data : nullptr);
  if (cuts)
    launches.add(merge, own, !q.empty());
}

} // namespace kiln::attention
