// Attention as the textbook has it, sharing no code with the kernels, to check their results.
#pragma once

#include <set>

#include "tools/Harness/Problem.h"

namespace kiln::tool {

/// One query's attention, for one head. A sink counts as one more score.
struct Answer {
  std::vector<double> out;
  double highest; ///< The highest score; -inf if there is none.
  double total;   ///< The sum of exp(score - highest).
  /// The norm that `out` would have if the weighted values neither cancelled nor reinforced one
  /// another. Rounding the weights causes an error in proportion to this, however small `out` is.
  double typicalNorm;

  double logSumExp() const;
};

/// In float64, unless `stored` names a dtype to round to wherever plain attention stores a tensor.
Answer attend(const Problem &problem, const Inputs &inputs, RowIndex query,
              std::optional<kiln_dtype> stored = {});

/// The first and the last, some at random, and those beside the edges of blocks, which are counted
/// from both ends since a kernel may do either.
std::set<int64_t> sampleTokens(int64_t count, std::mt19937 &random);

/// The rows worth checking: all of a small problem's. Otherwise a sample of every sequence's
/// queries, with the heads taking turns.
std::vector<RowIndex> sampleRows(const Problem &problem);

double dot(std::span<const double> a, std::span<const double> b);

/// The absolute difference: zero between equal infinities, and infinite if either is not a number.
double distance(double a, double b);

} // namespace kiln::tool
