// `scf` written with terms. Positions in a tile are i64.
#pragma once

#include "compiler/Targets/CPU/Term.h"

namespace kiln::cpu {

using Values = llvm::SmallVector<mlir::Value>;

Term position(mlir::ImplicitLocOpBuilder &b, int64_t value);

/// The i32 vector `first`, `first + 1`, ...
Term countFrom(Term first, int lanes);

/// Loops over 0, `step`, ... below `end`. `body` takes the values so far and gives the next ones.
Values accumulate(mlir::ImplicitLocOpBuilder &b, int64_t end, int64_t step,
                  mlir::ValueRange initial,
                  llvm::function_ref<Values(Term, mlir::ValueRange)> body);

void forEach(mlir::ImplicitLocOpBuilder &b, int64_t end, int64_t step,
             llvm::function_ref<void(Term)> body);

/// The positions from `first` to before `end`.
struct Span {
  Term first, end;
};

void forEach(Span span, llvm::function_ref<void(Term)> body, int64_t step = 1);

/// Covers `end` positions with a loop over blocks of `size`, and then one smaller block if any are
/// left, so that `body` always knows its block's size.
void forEachBlock(mlir::ImplicitLocOpBuilder &b, int64_t end, int64_t size,
                  llvm::function_ref<void(Term start, int64_t size)> body);

/// An `scf.if` whose branches both give a value, or both give none.
mlir::Value branch(Term condition, llvm::function_ref<mlir::Value()> ifTrue,
                   llvm::function_ref<mlir::Value()> ifFalse);

void onlyIf(Term condition, llvm::function_ref<void()> body);

} // namespace kiln::cpu
