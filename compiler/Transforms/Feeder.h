// What every GPU's way of bringing a dot its operands has in common.
#pragma once

#include "compiler/Transforms/Passes.h"

namespace kiln {

/// What a bulk copy never splits.
constexpr int kChunkBytes = 16;

/// Whether the rows of `tile` lie whole along the view's last axis,
bool hasPlainRows(mlir::RankedTensorType tile, const tile::Access &access);
/// and are known to start with a chunk.
bool hasAlignedRows(mlir::RankedTensorType tile, const tile::Access &access);

/// The first of 2, 3 and 1 that gives each warpgroup a multiple of 64 rows of every dot.
int defaultWarpgroups(mlir::func::FuncOp kernel);

struct Operand {
  mlir::Value tile;
  bool transposed = false;
};

Operand seeThroughTranspose(mlir::Value value);

class Feeder {
public:
  virtual ~Feeder() = default;

  /// Has loads that workers need in registers come through rings too, where that is faster.
  void prefetchTheRest();

protected:
  explicit Feeder(mlir::func::FuncOp kernel) : kernel(kernel) {}

  /// Whether this load can fill a ring of such tiles.
  virtual bool canFetch(tile::LoadOp load, mlir::RankedTensorType type) const = 0;
  /// Whether it would do so in chunks.
  virtual bool isBulk(mlir::RankedTensorType type, const tile::Access &access) const = 0;
  /// Whether it should, even though no dot reads the matrix there. `type` may be its transpose.
  virtual bool prefersRing(tile::LoadOp load, mlir::RankedTensorType type) const = 0;

  /// The load that `value` is, or is rounded from, if that can fill a ring.
  tile::LoadOp asFetchable(mlir::Value value) const;

  /// A slot that holds `value`, or else a copy that workers share.
  mlir::Value inShared(mlir::Value value);
  pipe::RingOp addRing(tile::LoadOp load, mlir::RankedTensorType type, mlir::IntegerAttr depth,
                       mlir::Value staging = {});
  mlir::Value fetch(tile::LoadOp load, mlir::Value ring);
  static pipe::MmaOp start(tile::DotOp dot, Operand lhs, Operand rhs);

private:
  void prefetch(tile::LoadOp load);

  mlir::func::FuncOp kernel;
  llvm::DenseMap<mlir::Value, mlir::Value> places;
};

} // namespace kiln
