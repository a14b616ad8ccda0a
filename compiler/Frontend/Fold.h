// Arithmetic on literals. It follows Python, but integers have 64 bits and overflow is a mistake.
#pragma once

#include "compiler/Frontend/Object.h"

namespace kiln::frontend {

bool isTruthy(const Object &literal);
double toFloat(const Object &literal);
/// Cuts a float's fraction off. Empty if the rest does not fit.
std::optional<int64_t> toInteger(const Object &literal);

/// The caller has checked that a divisor is not zero, and that floats suit `op`.
Object fold(mlir::Location loc, Operator op, const Object &lhs, const Object &rhs);

/// Returns `result`, unless `operation` made an infinity or a NaN out of finite operands.
double requireFinite(mlir::Location loc, llvm::StringRef operation, llvm::ArrayRef<Object> operands,
                     double result);

} // namespace kiln::frontend
