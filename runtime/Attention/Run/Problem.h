// Reading the inputs of one run of attention, and checking them against its plan.
#pragma once

#include "runtime/Attention/Options.h"
#include "runtime/Attention/Run/Descales.h"

namespace kiln::attention {

/// The extents of one run.
struct Shape {
  Axis batch, querySlabs, queries, heads, headDim;
  Axis keySlabs, keys, kvHeads, valueDim; ///< In pages, `keys` is the page size.
  Axis scoreKeys;                         ///< The most keys that a sequence can have.

  Descaled ofQueries(const Options &options) const {
    return {options.device, options.query_layout, batch, queries, heads, kvHeads.extent};
  }
  Descaled ofKeys(const Options &options) const {
    return {options.device, options.key_layout, batch, keys, kvHeads};
  }
};

/// Takes q, k and v, and all that says how the scores come from them.
Shape takeProblem(Operands &operands, const Options &options, const Arguments &arguments);

/// Takes the offsets if the layout has them, and returns the batch, which is `slabs` if not.
Axis takeQueryOffsets(Operands &operands, kiln_layout layout, const kiln_tensor *offsets,
                      int64_t slabs, const char *name = "cu_seqlens_q");

Tensor takeSeed(const kiln_tensor *seed);

} // namespace kiln::attention
