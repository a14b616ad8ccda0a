#pragma once

#include "mlir/IR/Value.h"

namespace kiln {

/// The greatest divisor of `of`, a power of two, that the scalar `value` is sure to be a multiple
/// of. `isMultiple` may vouch that a term is one of `of`.
int64_t knownDivisor(mlir::Value value, int64_t of,
                     llvm::function_ref<bool(mlir::Value)> isMultiple = nullptr, int patience = 8);

} // namespace kiln
