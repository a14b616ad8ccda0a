// Dropout's mask, as a use of kernels_src/dropout_mask.tile.
#pragma once

#include "runtime/Attention/Stage.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class DropoutPlan {
public:
  explicit DropoutPlan(const kiln_dropout_options &options);

  const Launcher &launcher() const { return stage.launcher(); }

  void run(const kiln_dropout_arguments &arguments, const kiln_launch_options &options) const;

private:
  kiln_dropout_options planned;
  Stage stage;
  int64_t blockSize;
};

} // namespace kiln::attention
