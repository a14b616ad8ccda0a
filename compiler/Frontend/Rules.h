// What run-time control flow may carry and hold. Where an op may stand is checked on the emitted
// IR, so the rules hold however many calls lie between an op and its loop or branch.
#pragma once

#include "compiler/Frontend/Object.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kiln::frontend {

/// Whether a variable of `type` may take `object` in a loop or branch, with no change of type.
bool canHold(mlir::Type type, const Object &object);

/// The end of a message about a variable that may not change from one object to the other.
llvm::StringRef adviceOnChange(const Object &from, const Object &to);

/// One side of the branch at `branch` must work within rows.
void checkRowWise(mlir::Block &side, int64_t rows, mlir::Location branch);

/// One loop over tickets holds every store, and `skip_unless` stands directly in a loop.
void checkKernel(mlir::func::FuncOp kernel);

} // namespace kiln::frontend
