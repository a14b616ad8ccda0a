#include "compiler/Lockstep/Hardware.h"

using namespace mlir;

namespace kiln::lockstep {

const Hardware &Hardware::of(Operation *op) {
  return Target::of(op).architecture == Architecture::Cdna ? cdna() : ampere();
}

bool Hardware::movesInPieces(RankedTensorType tile, const tile::Access &access) const {
  int bytes = pipe::bytesOf(tile);
  return hasAlignedRows(tile, access) && (tile::isFp8(tile) || bytes == 2) &&
         tile.getDimSize(0) % kStripRows == 0 && tile.getDimSize(1) % depthStep(bytes) == 0;
}

} // namespace kiln::lockstep
