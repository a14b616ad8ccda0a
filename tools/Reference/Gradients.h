// The gradients of the textbook's attention, for a problem with no softcap, slopes or sinks.
#pragma once

#include "tools/Harness/Problem.h"

namespace kiln::tool {

/// One row of a gradient, in float64.
struct GradientRow {
  std::vector<double> numbers;
  double squares = 0; ///< Of the norms of its terms, whose rounding causes most of its error.

  void add(double weight, std::span<const double> row);
};

/// Of one sequence, and the heads that share one key and value head.
class GradientReference {
public:
  /// A query's log-sum-exp, and the sum of its output times the incoming gradient.
  struct Terms {
    double lse, delta;
  };

  /// A key's gradient needs every query's terms, and computing those would take minutes. So they
  /// come from a forward pass that has been checked, as do those of the kernels.
  GradientReference(const Problem &problem, const Inputs &inputs, const RandomRows &incoming,
                    int64_t batch, int64_t kvHead, const std::function<Terms(RowIndex)> &termsOf);

  GradientRow ofQuery(RowIndex query) const;
  std::pair<GradientRow, GradientRow> ofKeyAndValue(int64_t key) const;

private:
  /// The weight of a key that the query sees, and the gradient of their unscaled product.
  std::pair<double, double> meet(RowIndex query, int64_t key) const;

  const Problem &p;
  const Inputs &inputs;
  const RandomRows &incoming;
  int64_t batch, kvHead, group;
  std::vector<Terms> terms; ///< By query, and then by head.
};

} // namespace kiln::tool
