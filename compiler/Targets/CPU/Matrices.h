// The operations that work on whole blocks of registers rather than on one vector at a time.
#pragma once

#include <optional>

#include "compiler/Targets/CPU/Buffer.h"
#include "compiler/Targets/CPU/Dialect.h"
#include "compiler/Targets/CPU/Loops.h"
#include "compiler/Targets/CPU/Processor.h"

namespace kiln::cpu {

/// `result = lhs @ rhs + addend`, with operands as `cpu.dot` has them, in the `wanted` rows at
/// least.
void emitDot(mlir::ImplicitLocOpBuilder &b, const Processor &processor, const Buffer &lhs,
             const Buffer &rhs, const std::optional<Buffer> &addend, const Buffer &result,
             Span wanted, llvm::function_ref<void(Term step)> beside);

/// Whether a dot has so few rows that `emitDotByRows` beats transposing its right operand.
bool multipliesByRows(mlir::RankedTensorType lhs, mlir::RankedTensorType result,
                      const Processor &processor);

/// `result = lhs @ rhs.T + addend`
void emitDotByRows(mlir::ImplicitLocOpBuilder &b, const Processor &processor, const Buffer &lhs,
                   const Buffer &rhs, const std::optional<Buffer> &addend, const Buffer &result,
                   llvm::function_ref<void(Term step)> beside);

/// How many times the innermost loop of either runs. `beside`, if given, adds to each of those
/// steps.
int64_t stepsOf(DotOp dot, const Processor &processor);

void emitTranspose(mlir::ImplicitLocOpBuilder &b, int lanes, const Buffer &source,
                   const Buffer &result);

void emitWindow(mlir::ImplicitLocOpBuilder &b, const Buffer &source, llvm::ArrayRef<int32_t> origin,
                const Buffer &result);

} // namespace kiln::cpu
