// Asynchronous matrix products: d (64 x n) += a (64 x k) @ b (k x n), where k elements are 32
// bytes.
#pragma once

#include <deque>

#include "tests/simulator/Gpu/Floats.h"
#include "tests/simulator/Gpu/Memory.h"
#include "tests/simulator/Gpu/Threads.h"

namespace kiln::simulator {

/// What the text of a wgmma says. Its operands are d, then a's four registers or its descriptor,
/// then b's descriptor.
struct WgmmaForm {
  int columns, depth;
  Format a, b;
  bool accumulates;
  bool aInRegisters;
  bool aTransposed, bTransposed; ///< If so, it is m or n that runs along memory, and not k.
};

/// One warp's part in its warpgroup's products: sixteen rows of each.
///
/// A product is worked out only when a wait demands it, but in LLVM IR the instruction has to yield
/// its registers at once. So it yields *receipts*: NaNs that name an accumulator here and a
/// register of it. A later wgmma takes them as its d. The empty assembly statement, through which
/// the lowering passes d after a wait, trades them for the sums if those are complete. Code that
/// reads d too early thus computes with NaNs.
class TensorCore {
public:
  TensorCore(const SharedMemory &shared, int warp)
      : shared(shared), firstThread(warp * kWarpThreads), firstRow(warp % 4 * kRows) {}

  void issue(const WgmmaForm &form, const WarpOperands &lanes);
  void commit();
  /// Works out all but the newest `pending` groups.
  void wait(uint64_t pending);
  /// Gives `bits` back unless they are a receipt for a complete sum.
  uint32_t redeem(uint32_t bits, int lane) const;

  bool isIdle() const;

private:
  static constexpr int kRows = 16;

  /// Either operand, as `[k][m]` or `[k][n]`.
  using Matrix = std::vector<float>;

  struct Accumulator {
    float &at(int lane, int index) { return sums[placeOf(lane, index)]; }
    int placeOf(int lane, int index) const;

    int columns = 0, unfinished = 0;
    std::vector<float> sums;
  };

  struct Product {
    WgmmaForm form;
    Accumulator *d;
    Matrix a; ///< If it came in registers.
    uint64_t aDescriptor, bDescriptor;
    SharedMemory::Time began;
  };

  uint32_t claimAccumulator(const WgmmaForm &form, const WarpOperands &lanes);
  void finish(Product &product) const;

  const SharedMemory &shared;
  int firstThread, firstRow;
  std::array<Accumulator, 32> accumulators; ///< Taken in turn.
  uint32_t claimed = 0;
  std::vector<Product> open;
  std::deque<std::vector<Product>> committed;
};

} // namespace kiln::simulator
