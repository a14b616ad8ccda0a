#include "tools/Fmha/Verdict.h"

#include <cmath>

#include "tools/Reference/Forward.h"

namespace kiln::tool::fmha {
namespace {

constexpr double kStatisticsBound = 0.01;
/// Rounding the weights to e4m3 alone gives a typical row a relative error of 0.027.
constexpr double kLeastFp8Bound = 0.07;

/// The worst of one kind of error, and where it is.
struct Worst {
  const char *name;
  double bound;
  double error = 0;
  std::optional<RowIndex> row;

  void note(double candidate, RowIndex where) {
    if (candidate > error) {
      error = candidate;
      row = where;
    }
  }

  bool passed() const { return error <= bound; }

  std::string describe() const {
    const std::string text =
        fmt::format("{} {:.1e} {} {:g}", name, error, passed() ? "<=" : ">", bound);
    return passed() || !row ? text
                            : fmt::format("{} at sequence {}, query {}, head {}", text, row->batch,
                                          row->token, row->head);
  }
};

/// Zero for 0 / 0, and infinite for any other quotient that is not a number.
double ratio(double error, double size) { return error == 0 ? 0 : distance(error / size, 0); }

/// fmha.exe's measure: relative to the sum of the magnitudes, unless that is at most `floor`.
double elementError(double got, double want, double floor) {
  const double size = std::abs(got) + std::abs(want);
  return size <= floor ? distance(got, want) : ratio(distance(got, want), size);
}

} // namespace

Json judge(const Problem &p, const Inputs &inputs, const Operands &operands, double epsilon) {
  const Twin &out = operands.out;
  const std::optional<Twin> &statistics = operands.statistics;

  // Averages over many keys are so small that fmha.exe's rule would let them be anything as small.
  // Hence the bounds on relative L2 errors. A row's counts only what rounding to the output's type
  // does not explain, since in e4m3 such averages are subnormal, and that alone can be 0.06.
  Worst element{"element", epsilon};
  const bool isFp8 = operands.arguments.q->dtype == KILN_DTYPE_E4M3;
  Worst l2{"l2", std::max(epsilon / 2, isFp8 ? kLeastFp8Bound : 0)};
  Worst whole{"whole l2", isFp8 ? kLeastFp8Bound : l2.bound};
  double allErrorSquares = 0, allSquares = 0;
  Worst softmax{"softmax", kStatisticsBound};
  const std::vector<RowIndex> rows = sampleRows(p);
  for (const RowIndex &row : rows) {
    const Answer exact = attend(p, inputs, row);
    const int64_t token = operands.packedToken(row);
    double errorSquares = 0;
    double squares = 0;
    for (int64_t d = 0; d < p.valueDim; ++d) {
      const double got = out.number({token, row.head, d});
      const double unrounded = exact.out[d] * operands.outScale;
      const double want = roundTo(out.tensor.dtype, unrounded);
      element.note(elementError(got, want, epsilon), row);
      errorSquares += std::pow(std::abs(got - unrounded) - std::abs(want - unrounded), 2);
      allErrorSquares += std::pow(got - want, 2);
      squares += want * want;
    }
    squares = std::max(squares, std::pow(exact.typicalNorm * operands.outScale, 2));
    allSquares += squares;
    l2.note(std::sqrt(ratio(errorSquares, squares)), row);
    if (statistics) {
      softmax.note(elementError(statistics->number({token, row.head, 0}), exact.highest, 0), row);
      softmax.note(elementError(statistics->number({token, row.head, 1}), exact.total, 0), row);
    }
  }

  int64_t spoiled = countNonFinite(out.bytes(), out.tensor.dtype);
  whole.error = std::sqrt(ratio(allErrorSquares, allSquares));
  std::vector kinds{element, l2, whole};
  if (statistics) {
    kinds.push_back(softmax);
    const int64_t count = statistics->tensor.shape[0] * p.heads * 2;
    const Twin flat = statistics->view(0, {count}, {1});
    for (int64_t index = 0; index < count; ++index)
      spoiled += std::isnan(flat.number({index})); // A row with no key has a maximum of -inf.
  }

  const int64_t allRows = out.tensor.shape[0] * p.heads;
  Json verdict{{"passed", spoiled == 0},
               {"rows", allRows},
               {"compared_rows", rows.size()},
               {"spoiled_elements", spoiled}};
  std::vector<std::string> errors;
  for (const Worst &kind : kinds) {
    verdict["passed"] = verdict["passed"] == true && kind.passed();
    verdict["errors"][kind.name] = {{"worst", kind.error}, {"bound", kind.bound}};
    errors.push_back(kind.describe());
  }
  verdict["summary"] = fmt::format(
      "{} on {} {} rows; {} NaN or unwritten in the whole output", fmt::join(errors, ", "),
      std::ssize(rows) == allRows ? "all" : fmt::format("a sample of {} of", rows.size()), allRows,
      spoiled);
  return verdict;
}

} // namespace kiln::tool::fmha
