// Backward attention, as a use of the kernels_src/attention_backward_*.tile kernels.
//
// The first two leave two terms for each query. From those, one gives the gradients of q and the
// bias, one or two those of k and v, and one that of the sinks. Only those that are wanted run.
// Those for q, k and v each have a twin, which works in their place if an lse is huge.
// If a block mask is to be built, that comes before them all.
#pragma once

#include "runtime/Attention/Stage.h"
#include "runtime/Attention/Status.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class BackwardPlan {
public:
  static constexpr size_t kMaxSteps = 11;

  BackwardPlan(const Recipe &forward, const kiln_backward_options &options);

  /// The kernels that go with one that gives gradients.
  static Module rowsModule(const nlohmann::json &common, const std::string &outDtype);
  static Module totalsModule(const Module &gradients);
  static Module twinForHugeRows(Module gradients);

  static size_t workspaceBytes(int64_t slabs, int64_t queries, int64_t heads);

  void run(const kiln_plan_arguments &forward, const kiln_backward_arguments &arguments,
           const kiln_launch_options &options) const;
  /// `operands` holds those that delayed scaling adds.
  void run(Operands &operands, const kiln_plan_arguments &forward,
           const kiln_backward_arguments &arguments, const kiln_launch_options &options) const;

  /// Null past the last kernel.
  const kiln_image *image(size_t index) const;

private:
  /// Which tensor a kernel's tickets are dealt over.
  enum class Walk : uint8_t { Queries, Keys, Sinks, BlockMask };

  struct Step {
    Walk walk;
    Stage stage;
    int64_t block;
  };

  bool wants(kiln_gradient gradient) const { return (gradients & gradient) != 0; }
  void checkOptions() const;
  void checkFp8();
  /// Those that the kernels for queries and for keys share.
  nlohmann::json commonConstants() const;
  void loadSteps();
  void takeGradients(Operands &operands, const Shape &shape,
                     const kiln_backward_arguments &arguments) const;
  Tensor rowTerms(const Shape &shape, const kiln_tensor *given,
                  const kiln_launch_options &options) const;

  Recipe recipe;
  uint32_t gradients;
  bool deterministic, hasCentres;
  kiln_dtype incomingDtype, gradientDtype;
  int32_t incomingBlock;
  Status status;
  std::vector<Step> steps;
};

} // namespace kiln::attention
