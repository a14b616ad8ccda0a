// Dense attention on standard normal numbers, and the check of its result.
#pragma once

#include "tools/Commands.h"
#include "tools/Harness/Execution.h"
#include "tools/Reference/Forward.h"

namespace kiln::tool::dense {

struct Shape {
  int64_t batch, queries, keys;
};

/// Applies the options' target, and returns their device.
kiln_device prepareDevice(const CallOptions &options);

/// The relative error of one rounding. For f32 that of a sum of dozens of terms, since then the
/// sums round as coarsely as the rest.
double roundoffOf(kiln_dtype dtype);

/// The largest differences from float64.
struct Accuracy {
  static constexpr double kLseBound = 1e-3;

  int64_t rows = 0; ///< How many were compared.
  double out = 0;
  double lse = 0;
  /// Twice the error of plain attention in the same dtype, and one rounding of the largest output.
  double outBound = 0;

  bool acceptable() const { return out <= outBound && lse <= kLseBound; }
};

class Forward {
public:
  Forward(const CallOptions &options, Shape shape, kiln_device device);

  /// Plans anew, runs once, and compares.
  Accuracy check();
  /// Runs the last plan, as `Execution::run` does.
  double run(int runs) const { return execution->run(runs); }
  const kiln_image *image() const { return execution->image(); }

  const Shape shape;
  const Problem problem;

private:
  friend class Backward;

  kiln_plan_arguments arguments() const;
  RandomRows draw(int64_t width, uint32_t seed) const;
  Twin allocate(int64_t tokens, int64_t heads, int64_t width);
  /// Writes the rows into a tensor, and uploads it.
  void fill(const Twin &twin, const RandomRows &rows) const;
  void consultReference();

  kiln_dtype dtype;
  Arena arena, workspace;
  Twin q, k, v, out, lse;
  std::optional<Execution> execution;
  Inputs inputs;
  std::vector<std::pair<RowIndex, Answer>> answers;
  double outBound = 0;
};

} // namespace kiln::tool::dense
