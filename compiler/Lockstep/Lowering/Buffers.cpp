// Tiles in shared memory, and on their way between it and registers.

#include "compiler/Lockstep/Lowering/Emitter.h"

#include <numeric>

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lockstep {

template <typename Number>
Number Buffer::offsetOf(Number row, Number column) const {
  Number offset = (row * panelColumns + column % panelColumns) * elementBytes;
  for (int bit = 0; bit < kRowBits; ++bit)
    if (flips[bit] != 0)
      offset = offset ^ (((row >> bit) & 1) * flips[bit]);
  return column / panelColumns * (rows * panelColumns * elementBytes) + offset;
}

Buffer::Buffer(Emitter &e, RankedTensorType tile, Int address, Int row, Int column)
    : rows(tile.getRank() == 2 ? static_cast<int>(tile.getDimSize(0)) : 1),
      elementBytes(bytesOf(tile)), panelColumns(static_cast<int>(tile.getShape().back())),
      own(address) {
  constexpr int kNarrowestPanel = 32;
  int panelRowBytes =
      std::gcd(panelColumns * elementBytes, kLanesInRow * e.hardware.pieceBytes(elementBytes));
  if (rows % kStripRows == 0 && panelRowBytes >= kNarrowestPanel) {
    panelColumns = panelRowBytes / elementBytes;
    for (int bit = 0; bit < kRowBits; ++bit)
      flips[bit] = e.hardware.swizzle(bit, panelRowBytes, elementBytes);
  }
  own = own + offsetOf(row, column);
}

Int Buffer::at(int down, int across) const {
  int offset = offsetOf(down, across);
  int flipped = llvm::any_of(flips, std::identity()) ? offset % kLineBytes : 0;
  return (own ^ flipped) + (offset - flipped);
}

int runOf(const Emitter &e, RankedTensorType tile) {
  ArrayRef<Digit> digits = spreadOf(tile, tile.getRank() - 1).getDigits();
  if (digits.empty() || !digits.back().picksRegister() || tile.getElementType().isInteger(1))
    return 1;
  return std::gcd(digits.back().size, e.hardware.pieceBytes(bytesOf(tile)) / bytesOf(tile));
}

/// Where each of this thread's runs of a tile starts.
static SmallVector<Int> addressesOf(Emitter &e, RankedTensorType tile, Int address) {
  SpreadAttr rows = tile.getRank() == 2 ? spreadOf(tile, 0) : SpreadAttr::get(e.b.getContext(), {});
  SpreadAttr columns = spreadOf(tile, tile.getRank() - 1);
  Int row = e.firstPosition(rows);
  Buffer buffer(e, tile, address, row, e.firstPosition(columns));
  SmallVector<Int> addresses;
  for (int down : rows.registerOffsets())
    for (int across : columns.registerOffsets())
      if (across % runOf(e, tile) == 0)
        addresses.push_back(buffer.at(down, across));
  return addresses;
}

void lower(Emitter &e, ShareOp op) {
  RankedTensorType tile = op.getSource().getType();
  Int address = e.sharedAddress(op.getOffsetAttr());
  Registers elements = e.registers(op.getSource());
  size_t run = runOf(e, tile);
  for (auto [index, at] : llvm::enumerate(addressesOf(e, tile, address)))
    storeShared(e.b, packAll(e.b, ValueRange(elements).slice(index * run, run)), at);
  e.define(op, Value(address));
}

void lower(Emitter &e, ReadOp op) {
  RankedTensorType tile = op.getType();
  Type element = tile.getElementType();
  Int address = e.integer(op.getSource());
  Registers elements;
  if (op.getTransposed() || op.getOrigin()) {
    for (auto [row, column] : e.placesRead(op))
      elements.push_back(loadShared(
          e.b, element, Buffer(e, tileOf(op.getSource()), address, row, column).at(0, 0)));
  } else {
    Type run = e.b.getIntegerType(runOf(e, tile) * element.getIntOrFloatBitWidth());
    for (Int at : addressesOf(e, tile, address))
      llvm::append_range(elements, unpackAll(e.b, loadShared(e.b, run, at), element));
  }
  e.define(op, elements);
}

} // namespace kiln::lockstep
