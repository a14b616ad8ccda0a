// What relays make of a staged fp8 tile on its way to a dot: its transpose, or the same in f16.

#include "compiler/Targets/Hopper/Lowering/Emitter.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::hopper {
namespace {

/// Walks a warp's `part` of a staged tile, 32 rows of one chunk at a time. `load` is given the
/// address of each lane's row, and `store` the four words that came of it, with their place in the
/// tile. Loads run ahead, since dots keep shared memory busy.
void forEachChunk(Emitter &e, SharedFormat staged, Int address, int part,
                  function_ref<Registers(Int)> load,
                  function_ref<void(ValueRange, int row, int column)> store) {
  constexpr int kLoadsAhead = 3;
  SmallVector<std::pair<int, int>> steps;
  for (int column = part * kChunkBytes; column < staged.columns;
       column += kRelayParts * kChunkBytes)
    for (int row = 0; row < staged.rows; row += kWarpThreads)
      steps.emplace_back(row, column);
  SmallVector<Registers> loaded;
  for (auto [index, step] : llvm::enumerate(steps)) {
    for (auto [row, column] :
         ArrayRef(steps).take_front(index + kLoadsAhead).drop_front(loaded.size()))
      loaded.push_back(load(staged.moved(address, row, column)));
    store(loaded[index], step.first, step.second);
  }
}

/// ldmatrix transposes pairs of bytes. Of 16 rows and 16 columns, lane `4 * g + t` then holds
///
///     word 0    rows 2t and 2t + 1        each of columns 2g and 2g + 1
///     word 1    rows 2t + 8 and 2t + 9    the same
///
/// so the even bytes are four rows of one column, and the odd bytes those of the next. They are the
/// four that the same lane holds of a left operand. Half of the lanes store their odd column first,
/// or stmatrix would find every row in the same half of the banks.
void transposeBytes(Emitter &e, RingOp ring, Int from, Int to, int part) {
  constexpr int kEven = 0x6420, kOdd = 0x7531;
  SharedFormat source(tileOf(ring.getStaging())), target(tileOf(ring));
  Int first = (e.lane < 16).select(e.constant(kEven), kOdd), second = first ^ (kEven ^ kOdd);
  Int ownColumn = e.lane % 8 * 2 + ((e.lane / 8 ^ e.lane / 4) & 1);
  Int loadFrom = from + source.offsetOf(e.lane, e.constant(0));
  Int storeTo = to + target.offsetOf(ownColumn, e.lane & 16);
  forEachChunk(
      e, source, loadFrom, part,
      [&](Int address) { return loadMatrices(e.b, address, /*transposed=*/true); },
      [&](ValueRange words, int row, int column) {
        ValueRange upper = words.take_front(2), lower = words.take_back(2);
        storeMatrices(e.b, target.moved(storeTo, column, row),
                      {pickBytes(e.b, upper, first), pickBytes(e.b, upper, second),
                       pickBytes(e.b, lower, first), pickBytes(e.b, lower, second)});
      });
}

/// Each lane turns a chunk of its own row into two of f16.
void widenBytes(Emitter &e, RingOp ring, Int from, Int to, int part) {
  Type fp8 = tileOf(ring.getStaging()).getElementType();
  SharedFormat source(tileOf(ring.getStaging())), target(tileOf(ring));
  Int storeTo = to + target.offsetOf(e.lane, e.constant(0));
  forEachChunk(
      e, source, from + source.offsetOf(e.lane, e.constant(0)), part,
      [&](Int address) { return loadSharedChunk(e.b, address); },
      [&](ValueRange words, int row, int column) {
        Registers pairs;
        for (Value word : words) {
          Registers bytes = unpackAll(e.b, word, fp8);
          for (int low : {0, 2})
            pairs.push_back(packAll(e.b, e.machine.widenFp8(fp8, bytes[low], bytes[low + 1])));
        }
        storeSharedChunk(e.b, target.moved(storeTo, row, column), ValueRange(pairs).take_front(4));
        storeSharedChunk(e.b, target.moved(storeTo, row, column + kChunkBytes / 2),
                         ValueRange(pairs).take_back(4));
      });
}

} // namespace

void relayTile(Emitter &e, RingOp ring, Int from, Int to, int part) {
  (tile::isFp8(tileOf(ring)) ? transposeBytes : widenBytes)(e, ring, from, to, part);
  fenceAsyncProxy(e.b);
}

} // namespace kiln::hopper
