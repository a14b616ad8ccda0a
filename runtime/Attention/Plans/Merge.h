// Merging results over disjoint keys, as a use of merge.tile.
#pragma once

#include "runtime/Attention/Run/Step.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class MergePlan {
public:
  explicit MergePlan(const kiln_merge_options &options);

  static Module module(const kiln_merge_options &options);

  void run(const kiln_merge_arguments &arguments, const kiln_launch_options &options) const;

private:
  kiln_merge_options planned;
  Step step;
  int64_t columns;
};

} // namespace kiln::attention
