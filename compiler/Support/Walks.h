#pragma once

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Operation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace kiln {

/// The ops of one kind under `root`, inner ones first, for a pass that replaces them as it goes.
template <typename Op>
llvm::SmallVector<Op> collect(mlir::Operation *root) {
  llvm::SmallVector<Op> ops;
  root->walk([&](Op op) { ops.push_back(op); });
  return ops;
}

/// The results of the ops under `root` and the values that its loops carry, outer ones first.
inline llvm::SmallVector<mlir::Value> valuesIn(mlir::Operation *root) {
  llvm::SmallVector<mlir::Value> values;
  root->walk<mlir::WalkOrder::PreOrder>([&](mlir::Operation *op) {
    llvm::append_range(values, op->getResults());
    if (auto loop = llvm::dyn_cast<mlir::scf::ForOp>(op))
      llvm::append_range(values, loop.getRegionIterArgs());
  });
  return values;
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

/// Erases `op`, whose one result becomes `value`.
inline void supplant(mlir::Operation *op, mlir::Value value) {
  op->getResult(0).replaceAllUsesWith(value);
  op->erase();
}

/// Users go first, so one sweep takes whole chains.
inline void eraseDeadOps(mlir::Operation *root) {
  root->walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>([](mlir::Operation *op) {
    if (mlir::isOpTriviallyDead(op))
      op->erase();
  });
}

} // namespace kiln
