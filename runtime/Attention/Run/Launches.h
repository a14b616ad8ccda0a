// The launches of one run. All are bound, and so checked, before the first is enqueued.
//
// Each has a ticket counter of its own, and one memset zeroes them all. With no memset between two
// kernels, the second can start while the first ends.
#pragma once

#include "runtime/Attention/Run/Step.h"
#include "runtime/Attention/Run/Workspace.h"

namespace kiln::attention {

/// Lives on the stack, so that a run allocates nothing.
class Launches {
public:
  /// Room for the counters, if any launch will need one.
  static Tensor carve(Workspace &workspace, bool counts);

  explicit Launches(const Tensor &counters) : counters(counters) {}

  /// One that has no work is only checked.
  void add(const Step &step, const Operands &operands, bool hasWork = true);
  /// The same, with a counter that an earlier kernel zeroes, or with null if it is needless.
  void addWithCounter(const Step &step, const Operands &operands, bool hasWork, void *counter);
  /// As `add`. Of successive launches that are added so, none may need another's results. They then
  /// work side by side, so that each takes the multiprocessors that the others leave idle.
  void addIndependent(const Step &step, const Operands &operands, bool hasWork);

  /// A word beside the counters, which is zero at first as they are.
  Tensor zeroedWord();
  /// Has one tensor that was carved from the workspace zeroed first.
  void zero(const Tensor &carved);

  void enqueue(const kiln_launch_options &options);

private:
  static constexpr size_t kMost = 24;
  static constexpr size_t kCounterWords = 4; ///< Each is aligned as a workspace is.

  struct Launch {
    const Launcher *launcher;
    void *counter;
    bool isIndependent = false;
  };

  Tensor counters;
  size_t launchCount = 0, counterCount = 0;
  std::span<int32_t> zeroed;
  std::array<Launch, kMost> launches;
  std::array<ArgumentBlock, kMost> blocks;
};

} // namespace kiln::attention
