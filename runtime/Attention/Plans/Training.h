// fmha_v2's fp8 training recipe: attention's plans, with the hooks of delayed.tile.
#pragma once

#include "runtime/Attention/Plans/Backward.h"
#include "runtime/Attention/Plans/Forward.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class TrainingPlan {
public:
  explicit TrainingPlan(const kiln_fp8_training_options &given);

  size_t workspaceBytes(int64_t tokens, int64_t heads) const;

  void run(const kiln_fp8_training_arguments &arguments, const kiln_launch_options &launch) const;

private:
  Options options;
  kiln_dtype gradientDtype;
  std::variant<ForwardPlan, BackwardPlan> pass;
};

} // namespace kiln::attention
