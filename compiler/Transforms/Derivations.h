// Some tiles, such as indices, follow from scalars and memory alone. Any role can make those for
// itself, at any point and in any layout.
#pragma once

#include <optional>

#include "mlir/IR/Operation.h"
#include "llvm/ADT/SetVector.h"

namespace kiln {

/// Whether `op` is a row-wise branch, or a select that one has been simplified to.
bool isRowWise(mlir::Operation *op);

/// Whether `op` can be repeated anywhere that its operands can be had.
bool isRepeatable(mlir::Operation *op);

using Derivation = llvm::SetVector<mlir::Operation *>;

/// The ops that make `tiles` from scalars, each after its inputs, if all of them are repeatable.
std::optional<Derivation> derivationOf(mlir::ValueRange tiles);

/// Whether an op that `isSought` uses `scalar`, or a scalar or such a tile that follows from it.
bool reaches(mlir::Value scalar, llvm::function_ref<bool(mlir::Operation *)> isSought);

} // namespace kiln
