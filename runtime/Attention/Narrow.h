// From a call of attention in a wider dtype to the tensors of the same call in e4m3, as a use of
// kernels_src/attention_narrow.tile.
#pragma once

#include "runtime/Attention/Stage.h"
#include "runtime/Attention/Status.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class NarrowPlan {
public:
  explicit NarrowPlan(const Recipe &recipe);

  /// The one that finds the centres, and then those for q, k and v.
  static std::vector<Module> modules(const nlohmann::json &attention);

  static size_t workspaceBytes();

  void run(const kiln_plan_arguments &attention, const kiln_narrow_arguments &arguments,
           const kiln_launch_options &options) const;

private:
  Recipe recipe;
  Status status;
  std::vector<Stage> stages;
};

} // namespace kiln::attention
