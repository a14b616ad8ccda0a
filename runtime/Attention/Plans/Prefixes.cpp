#include "runtime/Attention/Plans/Prefixes.h"

#include "runtime/Attention/Run/Limits.h"

namespace kiln::attention {
namespace {

constexpr int64_t kMostRows = 256; ///< Of a tile.
constexpr int64_t kMostPieces = 16;
constexpr int64_t kPartialBytes = 32 << 20;

/// A tile holds the queries of several sequences, but has only one descale for each head.
bool haveSameDescales(const Operands &operands) {
  for (const Name name :
       {Name("q_descale.factors"), Name("k_descale.factors"), Name("v_descale.factors")})
    if (const auto *factors = operands.find(name);
        factors && factors->tensor.shape[0] > 1 && factors->tensor.strides[0] != 0)
      return false;
  return true;
}

} // namespace

Tensor takeStep(const kiln_tensor *step, const Shape &shape, kiln_device device) {
  const Tensor table = takeOutput("step", step, {{"rows", KILN_STEP_ROWS}, any("columns")});
  if (table.device.type != device.type || table.device.index != device.index)
    refuse("step: expected device {}, got {}", spell(device), spell(table.device));
  if (table.dtype != KILN_DTYPE_I32 || !hasPlainRows(table) || !table.data)
    refuse("step: expected i32 with contiguous rows");
  if (const int64_t least = shape.batch.extent + KILN_STEP_SPARE_COLUMNS; table.shape[1] < least)
    refuse("step: {} sequences need {} columns, but it has {}", shape.batch.extent, least,
           table.shape[1]);
  return table;
}

std::array<Module, 2> Prefixes::modules(const nlohmann::json &decode) {
  Module find{"attention_step", sequenceConstants(decode)}, attend{"attention_prefix"};
  for (const char *name : {"KV_T", "PAGE_SIZE"})
    find.constants[name] = decode.at(name);
  attend.constants = find.constants;
  for (const char *name :
       {"HEAD_DIM", "VALUE_DIM", "POSITIVE_SCALE", "score", "q_descale", "k_descale", "v_descale"})
    attend.constants[name] = decode.at(name);
  return {find, attend};
}

Prefixes::Prefixes(kiln_device device, Loader &loader)
    : find(loader.next()), attend(loader.next()), workers(openDevice(device).workers()),
      blockQ(attend.constant("BLOCK_Q")), width(attend.constant("VALUE_DIM")) {}

Prefixes::Room Prefixes::carve(Workspace &workspace, int64_t batch) const {
  const Axis rows{"rows", kPartialBytes / (4 * (width + 2))};
  const Axis columns{"columns", std::min(batch, kCountLimit) + KILN_STEP_SPARE_COLUMNS};
  return {workspace.carve(KILN_DTYPE_I32, {{"rows", KILN_STEP_ROWS}, columns}),
          workspace.carve(KILN_DTYPE_I64, {{"counters", 2}}),
          workspace.carve(KILN_DTYPE_F32, {rows, {"width", width}}),
          workspace.carve(KILN_DTYPE_F32, {rows, {"summaries", 2}})};
}

bool Prefixes::pass(Operands &operands, const Options &options, const Shape &shape,
                    const Room &room) const {
  const int64_t batch = std::max<int64_t>(shape.batch.extent, 1);
  const int64_t heads = std::max<int64_t>(shape.kvHeads.extent, 1);
  const int64_t group = std::max<int64_t>(shape.heads.extent / heads, 1);
  const int64_t usual = options.max_seqlen_q > 0
                            ? options.max_seqlen_q
                            : divideUp(shape.querySlabs.extent * shape.queries.extent, batch);
  const int64_t queries = std::max<int64_t>(std::min(usual, options.decodeRows / group), 1);
  const int64_t rows = queries * group, inTile = blockQ / rows;
  const int64_t pieces = std::min(room.summaries.shape[0] / batch / rows / heads, kMostPieces);
  const bool shares = pieces > 0 && inTile > 1 && haveSameDescales(operands);

  operands.pass("prefixes.table", room.table);
  operands.pass("prefixes.averages", reshaped(room.averages, {pieces, heads, batch * rows, width}));
  operands.pass("prefixes.summaries", reshaped(room.summaries, {pieces, heads, batch * rows, 2}));
  operands.pass("prefixes.rows", shares ? rows : 1);
  operands.pass("prefixes.workers", workers / heads);
  operands.pass("prefixes.form", shares ? (batch * kMostRows + inTile - 1) * 16 + queries - 1 : -1);
  operands.pass("step_arrivals", room.arrivals);
  operands.pass("most_queries", queries);
  operands.pass("tile_sequences", inTile);
  return shares;
}

} // namespace kiln::attention
