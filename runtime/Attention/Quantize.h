// Quantising and measuring, as a use of kernels_src/quantize.tile.
#pragma once

#include "runtime/Attention/Stage.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class QuantizePlan {
public:
  explicit QuantizePlan(const kiln_quantize_options &options);

  static Module module(const kiln_quantize_options &options);

  const Launcher &launcher() const { return stage.launcher(); }

  void run(const kiln_quantize_arguments &arguments, const kiln_launch_options &options) const;

private:
  kiln_quantize_options planned;
  Stage stage;
  int64_t blockSize;
};

} // namespace kiln::attention
