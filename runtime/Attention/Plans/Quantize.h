// Quantising and measuring, as a use of quantize.tile.
#pragma once

#include "runtime/Attention/Run/Descales.h"
#include "runtime/Attention/Run/Step.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class QuantizePlan {
public:
  explicit QuantizePlan(const kiln_quantize_options &options);

  static Module module(const kiln_quantize_options &options);

  /// What such a module takes, beside the offsets and lengths of x's sequences.
  static void addOperands(Operands &operands, const Tensor &x, const Tensor &out,
                          const Descale &descale, const Tensor &amax);

  const Launcher &launcher() const { return step.launcher(); }

  void run(const kiln_quantize_arguments &arguments, const kiln_launch_options &options) const;

private:
  kiln_quantize_options planned;
  Step step;
  int64_t blockSize;
};

} // namespace kiln::attention
