// Having Kiln solve a problem.
#pragma once

#include <string>

#include "tools/Harness/Arena.h"

namespace kiln::tool {

/// "cpu", "cuda[:N]" or "hip[:N]"; the default device if `name` is empty. Errors name `flag`.
kiln_device chooseDevice(std::string_view name, std::string_view flag);
std::string nameOf(kiln_device device);

/// Calls `enqueue` so many times and waits. Returns the seconds that this took, by the host's
/// clock.
double timeRuns(kiln_device device, int runs, const std::function<void()> &enqueue);

/// The options that say what a problem's tensors cannot: its scale, its masks and its softcap.
struct StatedOptions : kiln_plan_options {
  explicit StatedOptions(const Problem &problem);
  StatedOptions(const StatedOptions &) = delete;

  float factor;      ///< What `scale` points to.
  kiln_window sides; ///< What `window` points to.
};

/// A call, the plan that Kiln makes for it, and the workspace that it runs with.
class Execution {
public:
  /// The tensors must outlive this.
  Execution(const kiln_plan_options &options, const kiln_plan_arguments &arguments, Arena &arena);

  const kiln_image *image() const { return plan.image(); }

  /// As `timeRuns` does.
  double run(int runs) const;

private:
  kiln_plan_arguments arguments;
  Plan plan;
  Twin workspace;
};

} // namespace kiln::tool
