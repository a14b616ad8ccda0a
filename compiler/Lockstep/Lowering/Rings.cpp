// Rings that all the threads fill together.

#include "compiler/Lockstep/Lowering/Emitter.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lockstep {

static Int lastFilled(Emitter &e, Value ring) {
  return {e.b, LLVM::LoadOp::create(e.b, e.b.getI32Type(), e.registers(ring).front())};
}

/// Several lanes share a row, so that a warp reads whole cache lines.
static SmallVector<Piece> piecesOfMatrix(Emitter &e, const tile::Access &from,
                                         RankedTensorType tile, Int slot, int bytes) {
  e.parameterOf(from.view).alignment = kChunkBytes;
  e.parameterOf(from.view).wholeChunks = e.crew > 1;
  auto patterns = e.kernel->getAttrOfType<ArrayAttr>(kFragmentAttr);
  const int inRow = cast<SpreadAttr>(patterns[2]).getDigits().back().threadStride;
  SpreadAttr rows = cast<SpreadAttr>(patterns[2]).stretch(static_cast<int>(tile.getDimSize(0)));
  int size = bytesOf(tile), count = bytes / size, columns = static_cast<int>(tile.getDimSize(1));
  Int ownColumn = e.lane % inRow * count, first = e.integer(from.indices.back()) + ownColumn;
  Int width = e.extentOf(from.view, from.axes.back());
  Int isFirst = e.holdsFirstCopy({rows, SpreadAttr::get(e.b.getContext(), Digit{inRow, 1})});
  Buffer buffer(e, tile, slot, e.firstPosition(rows), ownColumn);

  SmallVector<Piece> pieces;
  for (auto [row, down] : llvm::zip_equal(locate(e, from, rows), rows.registerOffsets()))
    for (int across = 0; across < columns; across += inRow * count) {
      Int column = first + across;
      Int valid = column.within(width);
      if (e.crew > 1)
        valid = row.inside & valid;
      else
        valid = row.inside.select(valid.select((width - column).min(count) * size, 0), 0);
      bool allFit = across + inRow * count <= columns;
      pieces.push_back({row.address + first.toI64() * size + across * size, valid,
                        buffer.at(down, across),
                        allFit ? isFirst : isFirst & (ownColumn + across < columns)});
    }
  return pieces;
}

static SmallVector<Piece> piecesOfVector(Emitter &e, const tile::Access &from,
                                         RankedTensorType tile, Int slot, int bytes) {
  int count = static_cast<int>(tile.getNumElements());
  auto spread =
      SpreadAttr::get(e.b.getContext(), {{static_cast<int>(llvm::divideCeil(count, e.workers()))},
                                         {e.workers() / e.machine.lanes, e.machine.lanes},
                                         {e.machine.lanes, 1}});
  SmallVector<Piece> pieces;
  for (auto [place, position] : llvm::zip_equal(locate(e, from, spread), e.positions(spread)))
    pieces.push_back({place.address, place.inside.select(e.constant(bytes), 0),
                      slot + position * bytes, position < count});
  return pieces;
}

void lower(Emitter &e, RingOp op) {
  e.define(op, e.variable(e.b.getI32Type()));
  LLVM::StoreOp::create(e.b, e.sharedAddress(op.getOffsetAttr()), e.registers(op).front());
}

void lower(Emitter &e, FillOp op) {
  auto ring = op.getRing().getDefiningOp<RingOp>();
  RankedTensorType tile = tileOf(ring);
  Int slot = lastFilled(e, ring);
  if (ring.getDepth() == 2) {
    slot = e.sharedAddress(ring.getOffsetAttr()) * 2 + bufferBytes(tile) - slot;
    LLVM::StoreOp::create(e.b, slot, e.registers(ring).front());
  }
  // Beside a cache policy, ptxas 13.0 makes an illegal instruction of a shared address that it can
  // split into a lane's part and a warp's. It cannot see that this adds nothing.
  if (scheduled(op.getView(), kReadOnceAttr))
    slot = slot | (e.lane & e.extentOf(op.getView(), 0).apply<arith::ShRSIOp>(31));

  bool isMatrix = tile.getRank() == 2;
  int bytes = isMatrix ? e.hardware.pieceBytes(bytesOf(tile)) : bytesOf(tile);
  auto pieces =
      (isMatrix ? piecesOfMatrix : piecesOfVector)(e, tile::Access::of(op), tile, slot, bytes);
  Registers &variables = e.inFlight[ring];
  for (auto [index, value] : llvm::enumerate(e.startCopies(op.getView(), pieces, bytes))) {
    if (index == variables.size())
      variables.push_back(e.variable(value.getType()));
    LLVM::StoreOp::create(e.b, value, variables[index]);
  }
}

void lower(Emitter &e, LandOp op) {
  e.finishCopies(llvm::map_to_vector(e.inFlight[op.getRing()], [&](Value variable) -> Value {
    Type type = variable.getDefiningOp<LLVM::AllocaOp>().getElemType();
    Value value = LLVM::LoadOp::create(e.b, type, variable);
    // Fills are conditional, so its register would otherwise never be free.
    LLVM::StoreOp::create(e.b, LLVM::PoisonOp::create(e.b, type), variable);
    return value;
  }));
}

void lower(Emitter &e, AcquireOp op) { e.define(op, Value(lastFilled(e, op.getRing()))); }

} // namespace kiln::lockstep
