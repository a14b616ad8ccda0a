// Forward attention, as a use of kernels_src/attention_forward.tile.
#pragma once

#include "runtime/Attention/Splitter.h"
#include "runtime/Attention/Status.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class ForwardPlan {
public:
  explicit ForwardPlan(const Recipe &recipe);

  /// Its own, and then the splitter's or the one that builds its block mask.
  static std::vector<Module> modules(const Recipe &recipe);

  const Launcher &launcher() const { return stage.launcher(); }
  size_t workspaceBytes(int64_t batch, int64_t queries, int64_t heads) const;

  void run(const kiln_plan_arguments &arguments, const kiln_launch_options &options) const;
  /// `operands` holds those that delayed scaling adds.
  void run(Operands &operands, const kiln_plan_arguments &arguments,
           const kiln_launch_options &options) const;

private:
  ForwardPlan(const Recipe &recipe, const std::vector<kiln_image> &images);

  void checkOverlaps(const Operands &operands) const;

  Recipe recipe;
  Stage stage;
  Status status;
  int64_t blockQ;
  int64_t parts; ///< Wide values are computed in several.
  int workers;
  std::optional<Splitter> splitter;
  std::optional<Stage> maskBuilder;
};

} // namespace kiln::attention
