#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kiln::cpu {

/// Turns each `tile.say` and `tile.tell` into calls to `host`, which points to a `CpuHost`.
void callHost(mlir::func::FuncOp function, mlir::Value host);

/// Lets other threads run, in a kernel whose arguments are bound.
void yieldProcessor(mlir::ImplicitLocOpBuilder &b, mlir::func::FuncOp function);

} // namespace kiln::cpu
