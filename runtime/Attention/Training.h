// fmha_v2's fp8 training recipe: attention's plans, with the hooks of kernels_src/delayed.tile.
#pragma once

#include "runtime/Attention/Backward.h"
#include "runtime/Attention/Forward.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class TrainingPlan {
public:
  explicit TrainingPlan(const kiln_fp8_training_options &options);

  size_t workspaceBytes(int64_t tokens, int64_t heads) const;

  void run(const kiln_fp8_training_arguments &arguments, const kiln_launch_options &options) const;

private:
  Recipe recipe;
  kiln_dtype gradientDtype;
  std::variant<ForwardPlan, BackwardPlan> pass;
};

} // namespace kiln::attention
