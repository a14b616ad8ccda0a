// Merging results over disjoint keys, as a use of kernels_src/merge.tile.
#pragma once

#include "runtime/Attention/Stage.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class MergePlan {
public:
  explicit MergePlan(const kiln_merge_options &options);

  static Module module(const kiln_merge_options &options);

  void run(const kiln_merge_arguments &arguments, const kiln_launch_options &options) const;

private:
  kiln_merge_options planned;
  Stage stage;
  int64_t columns;
};

} // namespace kiln::attention
