// Splitting each sequence's keys: attention_split.tile before the forward kernel, and
// attention_merge.tile after it. All that they pass on lies in the workspace.
#pragma once

#include "runtime/Attention/Limits.h"
#include "runtime/Attention/Stage.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class Splitter {
public:
  /// The two that go with a forward kernel of these constants.
  static std::array<Module, 2> modules(const kiln_plan_options &options,
                                       const nlohmann::json &forward);
  static Module mergeModule(const nlohmann::json &forward);

  Splitter(const kiln_plan_options &options, int64_t blockQ, kiln_image split, kiln_image merge);

  /// It never shrinks as an argument grows.
  size_t workspaceBytes(int64_t batch, int64_t queries, int64_t heads) const;

  /// Fills in `operands.split`.
  void prepare(Operands &operands, const Deal &deal, const kiln_launch_options &options) const;
  void launchAround(const Launcher &forward, ArgumentBlock &block, const Operands &operands,
                    const kiln_launch_options &options) const;

private:
  /// How many partial results there is room for. Each is one head's, for one query.
  double partialRows(int64_t batch, int64_t queries, int64_t heads) const;

  Stage split, merge;
  kiln_device device;
  bool isInvariant;
  int64_t leastKeys, workers, blockQ, width, mergeBlock, mergeColumns;
};

} // namespace kiln::attention
