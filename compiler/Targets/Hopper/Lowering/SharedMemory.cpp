// Tiles on their way between registers and shared memory.

#include "compiler/Targets/Hopper/Lowering/Emitter.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::hopper {

/// The address of each of this thread's elements of `tile`, in a buffer that holds it.
static SmallVector<Int> addressesOf(Emitter &e, RankedTensorType tile, SharedFormat buffer,
                                    Int address) {
  if (tile.getRank() == 1) { // One row is not shuffled.
    Int first = address + e.firstPosition(spreadOf(tile, 0)) * buffer.elementBytes;
    return llvm::map_to_vector(spreadOf(tile, 0).registerOffsets(),
                               [&](int offset) { return first + offset * buffer.elementBytes; });
  }
  Int row = e.firstPosition(spreadOf(tile, 0)), column = e.firstPosition(spreadOf(tile, 1));
  SmallVector<Int> addresses;
  for (int down : spreadOf(tile, 0).registerOffsets())
    for (int across : spreadOf(tile, 1).registerOffsets()) {
      // The shuffle repeats every 8 rows and in each panel, so few of these need a register.
      int near = down % 8, inPanel = across % buffer.panelColumns();
      int far = (down - near) * buffer.panelRowBytes + buffer.offsetOfColumn(across - inPanel);
      addresses.push_back(address + buffer.offsetOf(row + near, column + inPanel) + far);
    }
  return addresses;
}

/// A thread's four bytes of an operand are two pairs, eight columns apart.
static void storeStripOfBytes(Emitter &e, Value tile, int strip, llvm::iota_range<int> columns,
                              SharedFormat buffer, Int address, Int row) {
  for (int column = 0; column < std::ssize(columns); column += kMmaDepthBytes)
    for (auto [word, bits] : llvm::enumerate(operandAt(e, tile, strip, *columns.begin() + column)))
      for (auto [half, pair] : llvm::enumerate(unpack(e.b, bits, e.b.getI16Type()))) {
        Int across = e.lane % 4 * 2 + (column + word / 2 * 16 + half * 8);
        storeShared(e.b, pair, address + buffer.offsetOf(row + e.lane / 4 + word % 2 * 8, across));
      }
}

void storeStrip(Emitter &e, Value tile, int strip, llvm::iota_range<int> columns,
                SharedFormat buffer, Int address, Int row, Int skip) {
  if (buffer.elementBytes == 1)
    return storeStripOfBytes(e, tile, strip, columns, buffer, address, row);
  Int own = buffer.offsetOf(row + e.lane % kWarpRows, e.lane / kWarpRows * 8 + skip);
  for (int column = 0; column < std::ssize(columns); column += mmaDepth(tile::typeOf(tile))) {
    int offset = buffer.offsetOfColumn(column), inPanel = offset % buffer.panelBytes();
    storeMatrices(e.b, address + (own ^ inPanel) + (offset - inPanel),
                  operandAt(e, tile, strip, *columns.begin() + column));
  }
}

void storeTile(Emitter &e, Value source, Int address) {
  RankedTensorType tile = tile::typeOf(source);
  SharedFormat buffer(tile);
  int columns = buffer.columns / e.split.across;
  bool isAligned = columns % buffer.panelColumns() == 0 ||
                   (buffer.panelColumns() % columns == 0 && buffer.elementBytes == 2);
  if (!isWholeOperands(tile, e.split) || !isAligned) {
    for (auto [element, at] :
         llvm::zip_equal(e.registers(source), addressesOf(e, tile, buffer, address)))
      storeShared(e.b, element, at);
    return;
  }
  Int first = e.partAcross() * columns;
  address = address + first / buffer.panelColumns() * buffer.panelBytes();
  for (auto [strip, row] : llvm::enumerate(stripRows(e, tile)))
    storeStrip(e, source, static_cast<int>(strip), llvm::seq(columns), buffer, address, row,
               first % buffer.panelColumns());
}

void lower(Emitter &e, ShareOp op) {
  Int address = e.sharedAddress(op.getOffsetAttr());
  storeTile(e, op.getSource(), address);
  e.define(op, Value(address));
}

void lower(Emitter &e, PeekOp op) {
  e.define(op, loadShared(e.b, op.getType(), e.integer(op.getSlot())));
  e.machine.syncWarp(); // One lane will release the slot for all.
}

void lower(Emitter &e, ReadOp op) {
  const SharedFormat buffer(tileOf(op.getSource()));
  const bool isInPlace = !op.getTransposed() && !op.getOrigin();
  Int start = e.integer(op.getSource());
  SmallVector<Int> addresses = isInPlace
                                   ? addressesOf(e, op.getType(), buffer, start)
                                   : llvm::map_to_vector(e.placesRead(op), [&](auto place) {
                                       return start + buffer.offsetOf(place.first, place.second);
                                     });
  Type element = heldAs(op.getType().getElementType());
  unsigned bits = element.getIntOrFloatBitWidth();
  ArrayRef<Digit> digits = spreadOf(op.getType(), op.getType().getRank() - 1).getDigits();
  bool inPairs = isInPlace && bits >= 8 && bits <= 32 && !digits.empty() &&
                 digits.back().picksRegister() && digits.back().size % 2 == 0;

  Registers elements;
  for (size_t index = 0; index < addresses.size(); index += inPairs ? 2 : 1) {
    Value loaded =
        loadShared(e.b, inPairs ? e.b.getIntegerType(2 * bits) : element, addresses[index]);
    llvm::append_range(elements, inPairs ? unpack(e.b, loaded, element) : Registers{loaded});
  }
  e.define(op, elements);
  if (!isa<SlotType>(op.getSource().getType()))
    return;
  // TMA may be next to write there. It never fills a vector's slot.
  if (op.getType().getRank() == 2)
    fenceAsyncProxy(e.b);
  e.machine.syncWarp(); // One lane will release the slot for all.
}

SmallVector<Int> stripRows(Emitter &e, RankedTensorType tile) {
  int rowsPerWarpgroup = static_cast<int>(tile.getDimSize(0)) / e.split.down;
  Int first = e.partDown() * rowsPerWarpgroup + e.digitOf({4, kWarpThreads}) * kWarpRows;
  return llvm::map_to_vector(llvm::seq(rowsPerWarpgroup / kMmaRows),
                             [&](int strip) { return first + strip * kMmaRows; });
}

} // namespace kiln::hopper
