// Updates in place: views that a kernel both loads from and stores to.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kiln::frontend {

/// Marks each such view, and pins its loads. Throws `Mistake` for a load that could see a store.
void pinUpdates(mlir::func::FuncOp kernel);

} // namespace kiln::frontend
