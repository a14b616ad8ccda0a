// Splitting each sequence's keys: attention_split.tile before the forward kernel, and
// attention_merge.tile after it. All that they pass on lies in the workspace.
#pragma once

#include "runtime/Attention/Run/Launches.h"
#include "runtime/Attention/Run/Limits.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class Splitter {
public:
  /// Flat, so that it grows with each of the batch's extents. splits.tile says what each part is.
  struct Room {
    Tensor counter, table, partial, highest, total;
  };

  /// The two that go with a forward kernel of these constants.
  static std::array<Module, 2> modules(kiln_splits splits, const nlohmann::json &forward);
  static Module mergeModule(const nlohmann::json &forward);

  Splitter(const Configuration &configuration, const Step &attend, Loader &loader);

  Room carve(Workspace &workspace, int64_t batch, int64_t queries, int64_t heads) const;
  /// Leaves out either kernel if the shapes show that it would not pay.
  void addAround(const Step &attend, Launches &launches, const Operands &problem,
                 const Options &options, const Shape &shape, const Deal &deal,
                 const Room &room) const;

private:
  /// How many partial results there is room for. Each is one head's, for one query.
  int64_t partialRows(int64_t batch, int64_t queries, int64_t heads) const;

  int64_t leastKeys(const Options &options) const;
  int64_t mostKeysSeen(const Options &options, const Shape &shape) const;

  Step split, merge;
  bool isInvariant;
  int64_t workers, blockQ, width, mergeHeads, mergeColumns, mergeCrew;
  int64_t briefKeys; ///< A ticket takes about as long for so many as cutting them would save.
};

} // namespace kiln::attention
