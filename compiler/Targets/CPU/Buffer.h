#pragma once

#include "compiler/Targets/CPU/Term.h"

namespace kiln::cpu {

/// The CPU takes a tile of rank 1 as a single row.
inline int64_t heightOf(mlir::RankedTensorType tile) {
  return tile.getRank() == 1 ? 1 : tile.getDimSize(0);
}
inline int64_t widthOf(mlir::RankedTensorType tile) { return tile.getShape().back(); }

/// In memory a truth value takes a byte. These go between the two forms, of scalars or vectors.
mlir::Type typeInMemory(mlir::Type element);
int bytesInMemory(mlir::Type element);
Term toMemory(Term value);
Term fromMemory(Term stored, mlir::Type element);

/// The address `index` elements after `base`, or a vector of addresses for a vector of indices.
mlir::Value advance(mlir::Value base, Term index, mlir::Type element);

/// Emits loads and stores for a tile in scratch memory. With four lanes, a 2 x 6 tile lies thus:
///
///   a b c d  e f . .
///   g h i j  k l . .
///
/// so a row is only ever touched in whole vectors. What the padding holds has no meaning.
class Buffer {
public:
  Buffer(mlir::Value address, mlir::RankedTensorType tile, int lanes)
      : address(address), tile(tile), lanes(lanes) {}

  static int64_t bytes(mlir::RankedTensorType tile, int lanes);

  mlir::Type element() const { return tile.getElementType(); }
  int64_t height() const { return heightOf(tile); }
  int64_t width() const { return widthOf(tile); }

  Term loadVector(Term row, Term column) const;
  Term loadScalar(Term row, Term column) const;
  void store(Term scalarOrVector, Term row, Term column) const;

private:
  static int64_t rowStride(mlir::RankedTensorType tile, int lanes);
  mlir::Value addressOf(Term row, Term column) const;
  Term load(mlir::Type type, Term row, Term column) const;

  mlir::Value address;
  mlir::RankedTensorType tile;
  int lanes;
};

} // namespace kiln::cpu
