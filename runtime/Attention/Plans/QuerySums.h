// Backward in one pass, which sums the gradient of q in the workspace:
// kernels_src/backward/attention_backward_all.tile.
#pragma once

#include "runtime/Attention/Modules.h"
#include "runtime/Attention/Run/Problem.h"
#include "runtime/Attention/Run/Workspace.h"

namespace kiln::attention {

struct QuerySums {
  /// Whether the one kernel can stand in for the two that have these constants.
  static bool suit(const nlohmann::json &gradients);
  /// These take either of those two. `wanted` has flags of kiln_gradient.
  static Module adder(const Module &gradients, uint32_t wanted);
  static Module finisher(const Module &gradients);
  /// Those that an adder or a finisher stands in for.
  static std::vector<Module> twoPasses(const Module &module, Target target);

  QuerySums(Workspace &workspace, const Options &options, int64_t batch, int64_t queries,
            int64_t heads);

  Tensor sums;
  Tensor shares; ///< These must be zeroed first.
};

} // namespace kiln::attention
