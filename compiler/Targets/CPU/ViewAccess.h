#pragma once

#include "compiler/Support/Int.h"
#include "compiler/Targets/CPU/Dialect.h"
#include "compiler/Targets/CPU/Term.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kiln::cpu {

/// Where one vector of a `tile.load` or `tile.store` lies in the caller's memory, and which of its
/// lanes lie within both the view and the tile. A scalar is taken as a vector of one lane.
class ViewAccess {
public:
  /// `picked` holds each pick's value here: a vector, or a scalar where whole rows are picked.
  ViewAccess(const tile::Access &access, mlir::Type accessed, mlir::ValueRange picked, Term row,
             Term column, int lanes);

  /// Whether all its lanes lie within. A load that is known to need no bounds tests none.
  Term isWhole() const { return {b, areAllInside}; }
  Term load(bool isKnownWhole = false) const;
  /// Of the line so many bytes on, into the second cache. It need not be inside.
  void prefetch(Term bytes) const;
  void store(Term values) const;
  void combineAtomically(tile::Combiner combiner, Term values) const;
  mlir::Value arrive(mlir::Value count) const;
  /// Waits until this counter has reached `place`, does the `work`, and counts it.
  void inOrder(mlir::func::FuncOp kernel, mlir::Value place, llvm::function_ref<void()> work) const;

private:
  Term laneNumbers() const;
  Term areAdjacent() const;
  mlir::Value laneAddresses() const;
  Int addInOrder(Int amount) const;

  mlir::ImplicitLocOpBuilder &b;
  mlir::Type element;
  int lanes;
  mlir::Value first; ///< The address of lane 0.
  mlir::Value steps; ///< How many elements each lane lies from there. Null if always adjacent.
  mlir::Value inside, areAllInside; ///< For each lane, and for all together.
};

} // namespace kiln::cpu
