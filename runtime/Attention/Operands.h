// One run's arguments, checked against its plan and arranged as the kernels take them.
#pragma once

#include <span>

#include "runtime/Attention/Descales.h"
#include "runtime/Attention/Recipe.h"

namespace kiln::attention {

/// The axes of q, k, v and out.
enum TensorAxis : uint8_t { kSlab, kToken, kHead, kWidth };

/// What splitting adds. attention_split.tile and splits.tile say what each is.
struct SplitOperands {
  Tensor counter, table, partial, highest, total;
  int64_t room, fold, heads, block, mergeRows, mergeBlock;
  int64_t workers, leastKeys, mostPieces, mostQueries;
};

/// One side of a block mask, as blocks.tile takes it.
struct BlockLists {
  Tensor counts, indices, fullCounts, fullIndices;
};

/// A value for each parameter that any of attention's kernels has. Each run fills in those that its
/// own kernels have. It lives on the stack, so that a run allocates nothing.
struct Operands {
  Tensor q, k, v, out, remainder, lse, status;
  Tensor queryOffsets, queryLengths, keyOffsets, keyLengths, blockTable, pages, lastPage;
  Tensor mask, maskBits, maskOffsets, bias, slopes, sinks, seed, highest, total, kept;
  Tensor outGradient, lseGradient, rowTerms;
  Tensor qGradient, kGradient, vGradient, biasGradient, sinksGradient;
  Tensor qv, keySlabs, keyPadding, allKeys;
  Tensor amax, centres, shifts, anyHuge;
  Tensor kCache, vCache, positions, batches, cos, sin;
  Tensor outs, lses, moreOuts, moreLses;
  SplitOperands split;
  BlockLists keyBlocks, queryBlocks;
  std::span<const kiln_capture> captures;
  Descale qDescale, kDescale, vDescale, outDescale, incomingDescale;
  Scale resultScale, weightScale, scoreGradientScale;
  int64_t left, right, leading, chunk, queryOffset, keyOffset, minQueries, shards, shard;
  double scale, softcap, dropout, unit;
};

/// A parameter's name up to its dot.
inline std::string_view hookOf(std::string_view name) { return name.substr(0, name.find('.')); }

/// The extents of one run.
struct Shape {
  Axis batch, querySlabs, queries, heads, headDim;
  Axis keySlabs, keys, kvHeads, valueDim; ///< In pages, `keys` is the page size.
  Axis scoreKeys;                         ///< The most keys that a sequence can have.
};

/// Takes q, k and v, and all that says how the scores come from them.
Shape takeProblem(Operands &operands, const Recipe &recipe, const kiln_plan_arguments &arguments);

/// Refuses an output that overlaps another, or anything that `takeProblem` took, but for q and qv.
void expectApartFromProblem(std::span<const Tensor *const> outputs, const Operands &all);

/// Takes the offsets if the layout has them, and returns the batch, which is `slabs` if not.
Axis takeQueryOffsets(Operands &operands, kiln_layout layout, const kiln_tensor *offsets,
                      int64_t slabs, const char *name = "cu_seqlens_q");

Tensor takeSeed(const kiln_tensor *seed);

} // namespace kiln::attention
