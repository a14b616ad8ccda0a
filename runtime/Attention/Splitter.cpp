#include "runtime/Attention/Splitter.h"

#include <algorithm>

#include <kiln/kiln.hpp>

namespace kiln::attention {
namespace {

using Json = nlohmann::json;

constexpr int kLeastBalancedKeys = 256;
constexpr int kLeastInvariantKeys = 1024;

// Invariant splits need room for the worst case, which these bound.
constexpr int kMostInvariantPieces = 16;
constexpr int kMostInvariantQueries = 8;

// Balanced splits make about 2 tickets for each worker, and give one sequence half of the room.
constexpr int kBalancedTiles = 4;
constexpr int kMostBalancedBytes = 32 << 20;

/// attention_split counts these in f32.
constexpr int64_t kMostPartialTokens = int64_t{1} << 24;

constexpr int kCounterBytes = 16;
constexpr int kTableRows = 4;
/// A table has a column for each sequence, two for the margins of a packed q, and one of zeros.
constexpr int kSpareColumns = 3;

} // namespace

std::array<Module, 2> Splitter::modules(const kiln_plan_options &options, const Json &forward) {
  Module split{"attention_split", sequenceConstants(forward)};
  split.constants["KV_T"] = forward.at("KV_T");
  split.constants["rule"] = options.splits == KILN_SPLITS_INVARIANT ? "Invariant" : "Balanced";
  return {split, mergeModule(forward)};
}

Module Splitter::mergeModule(const Json &forward) {
  Module merge{"attention_merge",
               {{"OUT_T", forward.at("OUT_T")}, {"query_layout", forward.at("query_layout")}}};
  if (forward.at("remainder") != "None")
    merge.constants["remainder"] = forward.at("remainder");
  return merge;
}

Splitter::Splitter(const kiln_plan_options &options, int64_t blockQ, kiln_image splitImage,
                   kiln_image mergeImage)
    : split(std::move(splitImage), options.device), merge(std::move(mergeImage), options.device),
      device(options.device), isInvariant(options.splits == KILN_SPLITS_INVARIANT),
      leastKeys(options.split_keys), workers(openDevice(device).workers()), blockQ(blockQ),
      width(tileWidth(options.value_dim)), mergeBlock(merge.constant("ROWS")),
      mergeColumns(merge.constant("COLUMNS")) {
  if (leastKeys == 0)
    leastKeys = isInvariant ? kLeastInvariantKeys : kLeastBalancedKeys;
}

double Splitter::partialRows(int64_t batch, int64_t queries, int64_t heads) const {
  if (!isInvariant)
    return static_cast<double>(
        std::min(kBalancedTiles * workers * blockQ, kMostBalancedBytes / (4 * (width + 2))));
  const double few =
      std::min(static_cast<double>(queries), static_cast<double>(batch) * kMostInvariantQueries);
  return few * kMostInvariantPieces * static_cast<double>(heads);
}

size_t Splitter::workspaceBytes(int64_t batch, int64_t queries, int64_t heads) const {
  const double words = kTableRows * (static_cast<double>(batch) + kSpareColumns) +
                       partialRows(batch, queries, heads) * static_cast<double>(width + 2);
  return kCounterBytes + static_cast<size_t>(std::clamp(4 * words, 0.0, 0x1p62));
}

void Splitter::prepare(Operands &operands, const Deal &deal,
                       const kiln_launch_options &options) const {
  const Tensor &q = operands.q;
  const int64_t heads = q.shape[kHead], queries = q.shape[kSlab] * q.shape[kToken];
  auto *next = static_cast<char *>(
      checkedWorkspace(options, workspaceBytes(deal.batch, queries, heads),
                       "; kiln_plan_workspace_bytes_for gives the size for the largest batch"));
  const auto carve = [&](kiln_dtype dtype, std::initializer_list<int64_t> shape) {
    const Tensor view{denseTensor(next, dtype, device, shape), "workspace"};
    next += 4 * view.strides[0] * view.shape[0];
    return view;
  };

  const int64_t room =
      static_cast<int64_t>(partialRows(deal.batch, queries, heads)) / std::max<int64_t>(heads, 1);
  if (room > kMostPartialTokens)
    refuse("q: {} queries are too many for invariant splits; split the batch", queries);
  if (isInvariant)
    checkTickets(
        q, {deal.layout, deal.batch, deal.block, deal.fold, deal.parts * kMostInvariantPieces});
  const int64_t columns = deal.batch + (deal.layout == KILN_LAYOUT_PACKED ? kSpareColumns : 1);
  operands.split = {.counter = carve(KILN_DTYPE_I32, {kCounterBytes / 4}),
                    .table = carve(KILN_DTYPE_I32, {kTableRows, columns}),
                    .partial = carve(KILN_DTYPE_F32, {1, room, heads, width}),
                    .highest = carve(KILN_DTYPE_F32, {1, heads, room}),
                    .total = carve(KILN_DTYPE_F32, {1, heads, room}),
                    .room = room,
                    .fold = deal.fold,
                    .heads = heads / deal.fold * deal.parts,
                    .block = deal.block,
                    .mergeRows = heads * (width / mergeColumns),
                    .mergeBlock = mergeBlock,
                    .workers = workers,
                    .leastKeys = leastKeys,
                    .mostPieces = kMostInvariantPieces,
                    .mostQueries = kMostInvariantQueries};
}

void Splitter::launchAround(const Launcher &forward, ArgumentBlock &block, const Operands &operands,
                            const kiln_launch_options &options) const {
  ArgumentBlock before = split.bind(operands), after = merge.bind(operands);
  split.launcher().launch(before, options);
  forward.launch(block, options, TicketCounter::Zeroed);
  merge.launcher().launch(after, options);
}

} // namespace kiln::attention
