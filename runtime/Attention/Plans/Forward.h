// Forward attention: attention_forward.tile, and whatever must run before and after it.
#pragma once

#include "runtime/Attention/Remembered.h"
#include "runtime/Attention/Run/Problem.h"
#include "runtime/Attention/Run/Step.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class ForwardPlan {
public:
  ForwardPlan(Options options, Lookup lookup);

  /// All that such a plan loads. The first is the one that attends.
  static std::vector<Module> modules(const Configuration &configuration);
  /// The two that share the work of a kernel for invariant plans.
  static std::vector<Module> repliesAndPrompts(const Module &invariant);

  const kiln_image &image() const;

  size_t workspaceBytes(const Arguments &arguments) const;
  /// For the counters and any splits.
  size_t workspaceBytes(int64_t batch, int64_t queries, int64_t heads) const;

  /// Writes `arguments.step`.
  void planStep(const Arguments &arguments, const kiln_launch_options &launch) const;

  /// `operands` starts with those that delayed scaling adds, if any.
  void run(Operands &operands, const Arguments &arguments, const kiln_launch_options &launch) const;

private:
  struct Kernels;
  struct Layout;

  /// Reads the inputs, and finds room for all that the kernels pass between them.
  Layout layOut(Operands &operands, const Arguments &arguments, Workspace &workspace) const;
  void takeResults(Operands &operands, const Shape &shape, const Arguments &arguments) const;

  Options options;
  std::shared_ptr<const Kernels> kernels;
};

} // namespace kiln::attention
