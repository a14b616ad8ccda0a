// Backward attention: the kernels of Gradients.h, and in fp8 those of Converter.h around them.
#pragma once

#include "runtime/Attention/Planner.h"
#include "runtime/Attention/Plans/Gradients.h"
#include "runtime/Attention/Remembered.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class BackwardPlan {
public:
  BackwardPlan(BackwardOptions given, Lookup lookup);

  /// Null past the last kernel that gives gradients.
  const kiln_image *image(size_t index) const;

  size_t workspaceBytes(const Arguments &forward, const kiln_backward_arguments &arguments) const;
  /// For the counters, the row terms and any partial sums of the gradients.
  size_t workspaceBytes(int64_t slabs, int64_t queries, int64_t heads) const;

  /// `operands` starts with those that delayed scaling adds, if any.
  void run(Operands &operands, const Arguments &forward, const kiln_backward_arguments &arguments,
           const kiln_launch_options &launch) const;

private:
  struct Kernels;
  struct Layout;

  BackwardConfiguration configure(bool prefersOnePass, bool cutsGroups);
  /// Reads the inputs, and finds room for all that the kernels pass between them.
  Layout layOut(Operands &operands, const Arguments &forward,
                const kiln_backward_arguments &arguments, Workspace &workspace) const;
  void takeForwardResults(Operands &operands, const Shape &shape, const Arguments &forward,
                          const kiln_backward_arguments &arguments) const;
  void takeGradients(Operands &operands, const Shape &shape,
                     const kiln_backward_arguments &arguments) const;

  Options options;
  kiln_backward_options backward;
  std::shared_ptr<const Kernels> kernels;
};

} // namespace kiln::attention
