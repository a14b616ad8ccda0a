// Having Kiln solve a problem.
#pragma once

#include <string>

#include "tools/Stage.h"

namespace kiln::tool {

/// "cpu", "cuda[:N]" or "hip[:N]"; the default device if `name` is empty. Errors name `flag`.
kiln_device chooseDevice(std::string_view name, std::string_view flag);
std::string nameOf(kiln_device device);

/// Calls `enqueue` so many times and waits. Returns the seconds that this took, by the host's
/// clock.
double timeRuns(kiln_device device, int runs, const std::function<void()> &enqueue);

/// A problem as Kiln is told it.
struct PlanOptions {
  /// `given` has what the problem does not know: its dtype, layouts and further tensors.
  PlanOptions(const Problem &problem, kiln_plan_options given, kiln_device device);
  PlanOptions(const PlanOptions &) = delete;

  float scale;
  kiln_window window;
  kiln_plan_options options; ///< Points to those above.
};

/// A plan, and the workspace that it runs with.
class Execution {
public:
  Execution(const Problem &problem, kiln_plan_options options, Stage &stage);

  const kiln_image *image() const { return plan.image(); }

  /// As `timeRuns` does.
  double run(const kiln_plan_arguments &arguments, int runs) const;

private:
  Plan plan;
  Twin workspace;
};

} // namespace kiln::tool
