#pragma once

#include "compiler/Dialect/Pipe/Pipe.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Pass/Pass.h"

namespace kiln {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "compiler/Transforms/Passes.h.inc"

/// Moves a tile through shared memory, into another layout.
inline mlir::Value exchange(mlir::ImplicitLocOpBuilder &b, mlir::Value tile,
                            mlir::RankedTensorType into, bool transposed = false) {
  auto shared = pipe::SharedType::get(b.getContext(), tile::typeOf(tile).dropEncoding());
  return pipe::ReadOp::create(b, into, pipe::ShareOp::create(b, shared, tile, nullptr), transposed);
}

/// The ops of one kind under `root`, inner ones first, for a pass that replaces them as it goes.
template <typename Op>
llvm::SmallVector<Op> collect(mlir::Operation *root) {
  llvm::SmallVector<Op> ops;
  root->walk([&](Op op) { ops.push_back(op); });
  return ops;
}

/// Whether `root` is, or holds, an op of one of these kinds.
template <typename... Ops>
bool holds(mlir::Operation *root) {
  return root
      ->walk([](mlir::Operation *op) {
        return llvm::isa<Ops...>(op) ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
      })
      .wasInterrupted();
}

} // namespace kiln
