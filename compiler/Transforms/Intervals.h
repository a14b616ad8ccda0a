#pragma once

#include <optional>

#include "compiler/Support/Int.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace kiln {

/// Run-time bounds, both inclusive, on every element of a value.
struct Interval {
  Int low, high;
};

/// What is known at run time of a mask's elements. Each errs on the side of "mixed".
struct Verdict {
  Int all; ///< All are certainly true.
  Int any; ///< One may be true.
};

/// Emits scalar code that judges `mask`, a value in `loop`'s body, over a run of its iterations.
/// It follows sums; products, quotients and remainders with a scalar; extremes, magnitudes,
/// choices, comparisons and logic. It assumes that none of them overflows, but for those in 64
/// bits. Given `rows`, it judges only those.
Verdict judgeMask(mlir::ImplicitLocOpBuilder &b, mlir::Value mask, mlir::scf::ForOp loop,
                  Interval iterations, std::optional<Interval> rows = {});

/// The same for the iteration that is running, from any of the scalars that `mask` is made of.
Verdict judgeMask(mlir::ImplicitLocOpBuilder &b, mlir::Value mask);

/// In the iteration that is running. Nothing if `integers` is made of steps that it cannot follow.
std::optional<Interval> boundsOf(mlir::ImplicitLocOpBuilder &b, mlir::Value integers);

} // namespace kiln
