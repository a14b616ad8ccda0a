// What the passes and the lowering must agree on about sm_90a.
#pragma once

#include "compiler/Dialect/Pipe/Pipe.h"
#include "compiler/Support/Int.h"
#include "compiler/Transforms/Feeder.h"

namespace kiln::hopper {

constexpr int kSharedAlignment = 1024; ///< The period of the widest swizzle.
constexpr int kBarrierBytes = 8;
constexpr int kMailboxCellBytes = 8;

// One wgmma multiplies 64 rows of 32 bytes by N columns, and each of its four warps holds 16 rows
// of the result.
constexpr int kMmaRows = 64;
constexpr int kMmaDepthBytes = 32;
constexpr int kMmaMaxColumns = 256;
constexpr int kWarpRows = 16;
/// N is a multiple of this, so a dot that sums its rows takes so many columns of ones.
constexpr int kMmaColumnStep = 8;

/// Into how many parts the warpgroups cut a tile along each axis. One of the two is 1.
struct Split {
  explicit Split(mlir::Operation *kernel, bool ofLateWorkers = false);

  int warpgroups() const { return down * across; }

  int down = 1, across = 1;
};

/// Registers for each thread of each role. A block starts with its part of the register file shared
/// evenly, at `entry`. The producers then give up what they do not need.
struct RegisterBudget {
  explicit RegisterBudget(mlir::Operation *kernel);

  int entry, producer, worker, late;
};

/// The layout of wgmma's accumulator, as patterns. Its left operand lies the same way.
mlir::ArrayAttr fragmentPatterns(mlir::MLIRContext *context, Split split);

/// How many elements of this tile one wgmma sums over.
inline int mmaDepth(mlir::RankedTensorType tile) {
  return 8 * kMmaDepthBytes / static_cast<int>(tile.getElementTypeBitWidth());
}

/// How many of its `columns` a dot computes at a time. One that is promoted needs registers for
/// both the product and the total.
int columnsAtOnce(mlir::Operation *kernel, int columns, bool isPromoted);

/// Whether each warpgroup's part of a tile is whole left operands, of 16 bits or fp8, which warps
/// also store in strips.
bool isWholeOperands(mlir::RankedTensorType tile, Split split);

/// Whether `tile` can move between shared memory and this place in a view in chunks of 16 bytes: by
/// TMA, or where its rows are picked or cut off by bounds, by a warp.
bool canBulkCopy(mlir::RankedTensorType tile, const tile::Access &access);

/// How a tile lies in shared memory. It is cut into panels of up to 128 bytes a row, each of which
/// is one TMA box. Within a panel, the 16-byte chunks of each row are shuffled by the row's number,
/// so that a column falls in all the banks:
///
///                panel 0            panel 1
///     row 0   0 1 2 3 4 5 6 7    8 9 a b c d e f
///     row 1   1 0 3 2 5 4 7 6    9 8 b a d c f e
///     row 2   2 3 0 1 6 7 4 5    a b 8 9 e f c d
struct SharedFormat {
  explicit SharedFormat(mlir::RankedTensorType tile);

  int bytes() const { return rows * columns * elementBytes; }
  int panelBytes() const { return rows * panelRowBytes; }
  int panelColumns() const { return panelRowBytes / elementBytes; }

  /// Where a column starts in row 0, which is not shuffled.
  int offsetOfColumn(int column) const;
  Int offsetOf(Int row, Int column) const;
  /// The address so many rows `down`, a multiple of 8, and columns `across` from `address`, whose
  /// own column shares no bit with that.
  Int moved(Int address, int down, int across) const;

  int rows, columns, elementBytes;
  int panelRowBytes; ///< 128, 64 or 32; or the whole row, unshuffled, if none of those divides it.
};

} // namespace kiln::hopper
