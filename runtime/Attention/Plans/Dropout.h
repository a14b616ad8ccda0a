// Dropout's mask, as a use of dropout_mask.tile.
#pragma once

#include "runtime/Attention/Run/Step.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class DropoutPlan {
public:
  explicit DropoutPlan(const kiln_dropout_options &options);

  const Launcher &launcher() const { return step.launcher(); }

  void run(const kiln_dropout_arguments &arguments, const kiln_launch_options &options) const;

private:
  kiln_dropout_options planned;
  Step step;
  int64_t blockSize;
};

} // namespace kiln::attention
