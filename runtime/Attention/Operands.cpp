#include "runtime/Attention/Operands.h"

#include <algorithm>

#include "runtime/Attention/Checks.h"
#include "runtime/Attention/Limits.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {
namespace {

class Reader {
public:
  Reader(Operands &operands, const Recipe &recipe, const kiln_plan_arguments &given)
      : operands(operands), recipe(recipe), options(recipe.options), given(given) {}

  Shape read() {
    readQueries();
    readKeys();
    readKeyLayout();
    readMasks();
    readScores();
    readDescales();
    readNumbers();
    readCaptures();
    return shape;
  }

private:
  /// Takes a tensor that the plan's `option` may announce.
  static void takeIf(bool planned, const char *option, Tensor &operand, const char *name,
                     const kiln_tensor *tensor, Axes axes) {
    if (isAnnounced(name, tensor, planned, option))
      operand = take(name, tensor, axes);
  }

  Axis bounds() const { return {"batch + 1", shape.batch.extent + 1}; }

  void readQueries() {
    const bool packed = options.query_layout == KILN_LAYOUT_PACKED;
    const Axis slabs = packed ? Axis{} : any("batch");
    const Axis tokens = any(packed ? "tokens" : "queries");
    shape.headDim = {"head_dim", options.head_dim};
    const Tensor &q = operands.q = take("q", given.q, {slabs, tokens, any("heads"), shape.headDim});
    shape.querySlabs = {slabs.name, q.shape[kSlab]};
    shape.queries = {tokens.name, q.shape[kToken]};
    shape.heads = {"heads", q.shape[kHead]};
    shape.batch =
        takeQueryOffsets(operands, options.query_layout, given.cu_seqlens_q, q.shape[kSlab]);
    takeIf(options.has_seqused_q, "has_seqused_q", operands.queryLengths, "seqused_q",
           given.seqused_q, {shape.batch});
  }

  void readKeys() {
    Axis slabs = shape.batch, tokens = any("keys");
    if (options.key_layout == KILN_LAYOUT_PACKED)
      slabs = {}, tokens = any("tokens");
    if (options.has_cache_batch_idx)
      slabs = any("sequences");
    if (recipe.hasPages())
      slabs = any("pages"), tokens = {"page_size", options.page_size};

    const Tensor &k = operands.k =
        take("k", given.k, {slabs, tokens, any("kv heads"), shape.headDim});
    shape.keySlabs = {slabs.name, k.shape[kSlab]};
    shape.keys = {tokens.name, k.shape[kToken]};
    shape.kvHeads = {"kv heads", k.shape[kHead]};
    shape.valueDim = {"value_dim", options.value_dim};
    operands.v = take("v", given.v, {shape.keySlabs, shape.keys, shape.kvHeads, shape.valueDim});
    takeIf(options.has_qv, "has_qv", operands.qv, "qv", given.qv,
           {shape.querySlabs, shape.queries, shape.heads, shape.valueDim});

    const int64_t heads = shape.heads.extent, kvHeads = shape.kvHeads.extent;
    if (kvHeads > 0 ? heads % kvHeads != 0 : heads != 0)
      refuse("k: its {} heads must divide q's {}", kvHeads, heads);
  }

  void readKeyLayout() {
    const auto takeFor = [&](kiln_layout layout, Tensor &operand, const char *name,
                             const kiln_tensor *tensor, Axes axes) {
      takeIf(options.key_layout == layout, "key_layout", operand, name, tensor, axes);
    };
    takeFor(KILN_LAYOUT_PACKED, operands.keyOffsets, "cu_seqlens_k", given.cu_seqlens_k,
            {bounds()});
    takeFor(KILN_LAYOUT_BLOCK_TABLE, operands.blockTable, "block_table", given.block_table,
            {shape.batch, any("pages")});
    takeFor(KILN_LAYOUT_PAGE_LIST, operands.keyOffsets, "page_indptr", given.page_indptr,
            {bounds()});
    takeFor(KILN_LAYOUT_PAGE_LIST, operands.pages, "page_indices", given.page_indices,
            {any("pages")});
    takeIf(options.has_last_page_len, "has_last_page_len", operands.lastPage, "last_page_len",
           given.last_page_len, {shape.batch});
    takeIf(options.has_seqused_k, "has_seqused_k", operands.keyLengths, "seqused_k",
           given.seqused_k, {shape.batch});
    takeIf(options.has_cache_batch_idx, "has_cache_batch_idx", operands.keySlabs, "cache_batch_idx",
           given.cache_batch_idx, {shape.batch});
    takeIf(options.has_cache_leftpad, "has_cache_leftpad", operands.keyPadding, "cache_leftpad",
           given.cache_leftpad, {shape.batch});
    takeIf(options.cp_world_size > 0, "cp_world_size", operands.allKeys, "cp_seqused_k",
           given.cp_seqused_k, {shape.batch});

    shape.scoreKeys = {"keys", shape.keys.extent, options.key_layout == KILN_LAYOUT_DENSE};
    if (recipe.hasPages()) {
      const Tensor &ids = operands.pages.name ? operands.pages : operands.blockTable;
      const int64_t pages = std::min(ids.shape[ids.rank - 1], kCountLimit / options.page_size);
      shape.scoreKeys.extent = pages * options.page_size;
    }
  }

  Tensor scores(const char *name, const kiln_tensor *tensor, Axis keys) const {
    return broadcast(name, tensor, {shape.querySlabs, shape.heads, shape.queries, keys});
  }

  void readMasks() {
    const kiln_mask_kind kind = options.mask_kind;
    if (isAnnounced("mask", given.mask, kind == KILN_MASK_BOOL, "mask_kind"))
      operands.mask = scores("mask", given.mask, shape.scoreKeys);
    takeIf(kind == KILN_MASK_FLAT_BITS, "mask_kind", operands.maskOffsets, "mask_offsets",
           given.mask_offsets, {bounds()});

    if (kind == KILN_MASK_FLAT_BITS) {
      takeIf(true, "mask_kind", operands.maskBits, "mask_bits", given.mask_bits, {any("bytes")});
    } else if (isAnnounced("mask_bits", given.mask_bits, kind == KILN_MASK_BITS, "mask_kind")) {
      operands.maskBits = scores("mask_bits", given.mask_bits, any("bytes"));
      const int64_t bytes = operands.maskBits.shape[3], keys = shape.scoreKeys.extent;
      if (shape.scoreKeys.exact && bytes < divideUp(keys, 8))
        refuse("mask_bits: rows of {} bytes are too short for {} keys", bytes, keys);
    }
  }

  void readScores() {
    if (isAnnounced("bias", given.bias, options.bias_dtype != kiln_dtype{}, "bias_dtype"))
      operands.bias = scores("bias", given.bias, shape.scoreKeys);
    if (isAnnounced("alibi_slopes", given.alibi_slopes, options.has_alibi_slopes,
                    "has_alibi_slopes")) {
      const Axis rows =
          given.alibi_slopes->rank == 1 ? Axis{.extent = shape.batch.extent} : shape.batch;
      operands.slopes = take("alibi_slopes", given.alibi_slopes, {rows, shape.heads});
    }
    takeIf(options.has_score_shift, "has_score_shift", operands.shifts, "score_shift",
           given.score_shift, {shape.querySlabs, shape.heads, shape.queries});
    takeIf(options.has_sinks, "has_sinks", operands.sinks, "sinks", given.sinks, {shape.heads});
    if (isAnnounced("dropout_seed", given.dropout_seed, options.dropout > 0, "dropout"))
      operands.seed = takeSeed(given.dropout_seed);
  }

  void readDescales() {
    const auto read = [&](const char *name, const kiln_tensor *tensor, const Descaled &of,
                          int32_t block, kiln_dtype dtype) {
      if (tensor)
        expectFp8Inputs(name, dtype);
      return takeDescale(name, tensor, of, block);
    };
    const Descaled queries{options.device, options.query_layout, shape.batch, shape.queries,
                           shape.heads};
    const Descaled keys{options.device, options.key_layout, shape.batch, shape.keys, shape.kvHeads};
    operands.qDescale =
        read("q_descale", given.q_descale, queries, options.descale_blocks.q, options.dtype);
    operands.kDescale =
        read("k_descale", given.k_descale, keys, options.descale_blocks.k, options.kv_dtype);
    operands.vDescale =
        read("v_descale", given.v_descale, keys, options.descale_blocks.v, options.kv_dtype);
    if (isAnnounced("out_scale", given.out_scale, options.has_out_scale, "has_out_scale"))
      operands.resultScale.scale = takeNumber("out_scale", given.out_scale);
  }

  void readNumbers() {
    if (!options.has_offsets && (given.query_offset != 0 || given.key_offset != 0))
      refuse("{}: it is given, but the plan's has_offsets does not announce it",
             given.query_offset != 0 ? "query_offset" : "key_offset");
    operands.queryOffset = given.query_offset;
    operands.keyOffset = given.key_offset;
    operands.left = recipe.window.left;
    operands.right = recipe.window.right;
    operands.leading = recipe.window.leading_keys;
    operands.chunk = options.chunk;
    operands.minQueries = options.min_seqlen_q;
    operands.shards = options.cp_world_size;
    operands.shard = options.cp_rank;
    operands.scale = recipe.scale;
    operands.softcap = options.softcap;
    operands.dropout = options.dropout;
  }

  void readCaptures() {
    if (given.capture_count > 0 && !given.captures)
      refuse("captures: must not be null");
    operands.captures = {given.captures, given.capture_count};
    for (const kiln_capture &capture : operands.captures) {
      if (!capture.name)
        refuse("captures: each must have a name");
      const auto owns = [&](const auto &mod) { return hookOf(capture.name) == mod.first; };
      if (std::ranges::none_of(recipe.mods, owns))
        refuse("{}: it is given, but the plan has no such mod", capture.name);
    }
  }

  Operands &operands;
  const Recipe &recipe;
  const kiln_plan_options &options;
  const kiln_plan_arguments &given;
  Shape shape;
};

} // namespace

Shape takeProblem(Operands &operands, const Recipe &recipe, const kiln_plan_arguments &arguments) {
  const Shape shape = Reader(operands, recipe, arguments).read();
  checkLengths(shape);
  if (recipe.movesPositions())
    checkPositions(shape, arguments.query_offset, arguments.key_offset);
  if (shape.scoreKeys.extent * recipe.options.cp_world_size > kCountLimit)
    refuse("k: its keys, times cp_world_size, must not pass {}", kCountLimit);
  return shape;
}

void expectApartFromProblem(std::span<const Tensor *const> outputs, const Operands &all) {
  expectApart(outputs, {{&all.k, &all.v, &all.queryOffsets, &all.queryLengths, &all.keyOffsets,
                         &all.keyLengths, &all.blockTable, &all.pages, &all.lastPage, &all.keySlabs,
                         &all.keyPadding, &all.allKeys}});
  expectApart(outputs, {{&all.mask, &all.maskBits, &all.maskOffsets, &all.bias, &all.slopes,
                         &all.sinks, &all.seed, &all.qDescale.factors, &all.kDescale.factors,
                         &all.vDescale.factors, &all.resultScale.scale}});
  for (const auto &[name, value] : all.captures)
    if (value.kind == KILN_ARGUMENT_TENSOR && value.tensor) {
      const Tensor captured{*value.tensor, name};
      expectApart(outputs, {{&captured}});
    }
}

Axis takeQueryOffsets(Operands &operands, kiln_layout layout, const kiln_tensor *offsets,
                      int64_t slabs, const char *name) {
  if (!isAnnounced(name, offsets, layout == KILN_LAYOUT_PACKED, "query_layout"))
    return {"batch", slabs};
  operands.queryOffsets = take(name, offsets, {any("batch + 1")});
  if (offsets->shape[0] < 1)
    refuse("{}: expected batch + 1 entries, got none", name);
  return {"batch", offsets->shape[0] - 1};
}

Tensor takeSeed(const kiln_tensor *seed) {
  const bool hasCount = seed && seed->rank == 1 && seed->shape[0] == 2;
  return broadcast("dropout_seed", seed, {{"seeds", hasCount ? 2 : 1}});
}

} // namespace kiln::attention
