#pragma once

#include "compiler/Dialect/Pipe/Pipe.h"
#include "compiler/Support/Walks.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Pass/Pass.h"

namespace kiln {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "compiler/Transforms/Passes.h.inc"

/// Moves a tile through shared memory, into another layout.
inline mlir::Value exchange(mlir::ImplicitLocOpBuilder &b, mlir::Value tile,
                            mlir::RankedTensorType into, bool transposed = false,
                            mlir::DenseI32ArrayAttr origin = {}) {
  auto shared = pipe::SharedType::get(b.getContext(), tile::typeOf(tile).dropEncoding());
  return pipe::ReadOp::create(b, into, pipe::ShareOp::create(b, shared, tile, nullptr), transposed,
                              origin);
}

} // namespace kiln
