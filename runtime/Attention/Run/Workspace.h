// The caller's workspace, handed out in parts. A plan sizes it by handing out the parts of none.
#pragma once

#include "runtime/Attention/Run/Tensors.h"

namespace kiln::attention {

class Workspace {
public:
  explicit Workspace(kiln_device device, const kiln_launch_options &options = {})
      : device(device), options(options) {}

  /// A dense tensor with these extents. It repeats along an axis that has no name.
  Tensor carve(kiln_dtype dtype, Axes axes) { return carve(dtype, axes, 1); }
  /// The same, with rows that a GPU can copy in bulk.
  Tensor carveAligned(kiln_dtype dtype, Axes axes) { return carve(dtype, axes, kBulkAlignment); }

  /// All that has been carved. It never shrinks as an extent grows.
  size_t bytes() const { return used; }
  /// Refuses a workspace that does not hold that.
  void check(const char *advice = "") const;

private:
  Tensor carve(kiln_dtype dtype, Axes axes, int rowAlignment);

  kiln_device device;
  kiln_launch_options options;
  size_t used = 0;
};

} // namespace kiln::attention
