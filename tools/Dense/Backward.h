// The gradients of q, k and v for a dense forward pass, and their check.
#pragma once

#include "tools/Dense/Forward.h"
#include "tools/Reference/Gradients.h"

namespace kiln::tool::dense {

class Backward {
public:
  /// Of the forward pass's, for five products in place of two.
  static constexpr double kFlops = 2.5;

  /// `forward` must have passed its check, and must outlive this.
  explicit Backward(Forward &forward);

  /// Plans anew, runs once, and returns the worst of the rows' errors, each over its bound.
  double check();
  /// Runs the last plan, as `Execution::run` does.
  double run(int runs) const;

private:
  struct Sample {
    const Twin *gradient;
    RowIndex row;
    GradientRow exact;
  };

  kiln_backward_arguments arguments() const;
  void sample(int64_t batch, int64_t kvHead);

  Forward &forward;
  const Problem &p;
  RandomRows incoming;
  Twin outGradient, qGradient, kGradient, vGradient;
  std::vector<Sample> samples;
  std::optional<BackwardPlan> plan;
  std::optional<Buffer> workspace;
};

} // namespace kiln::tool::dense
