// Copies between views and shared memory that TMA cannot make, and a warp makes in its place: of
// rows that are picked or cut off by bounds, 16 bytes to a lane, and of anything else an element to
// a lane.

#include "compiler/Targets/Hopper/Lowering/Emitter.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::hopper {
namespace {

/// The columns of an access, in a view whose rows are aligned to chunks.
class Columns {
public:
  Columns(Emitter &e, const tile::Access &access, SharedFormat buffer)
      : elementBytes(buffer.elementBytes), first(e.integer(access.indices.back())),
        width(e.extentOf(access.view, access.axes.back())) {
    e.parameterOf(access.view).alignment = kChunkBytes;
  }

  Int addressOf(Int row, Int column) const { return row + (first + column).toI64() * elementBytes; }

  /// Whether the chunk at `column` lies within the view, whole.
  Int hasChunkAt(Int column) const { return (first + column).within(width - width % perChunk()); }

  /// Whether all the chunks of so many columns do.
  Int hasChunksUpTo(int count) const { return (first >= 0) & (first <= width - count); }

  /// Where the view's last chunk starts, and how many elements it has if it is not whole.
  std::pair<Int, Int> stub() const {
    Int count = width % perChunk();
    return {width - count - first, count};
  }

  int perChunk() const { return kChunkBytes / elementBytes; }

private:
  int elementBytes;
  Int first, width;
};

/// Where each row of an access starts, which is negative for a row outside the view. Each lane
/// knows one of every 32.
class Rows {
public:
  Rows(Emitter &e, const tile::Access &access, int count) : e(e), count(count) {
    for (Place row : locate(e, access, acrossLanes(e.b.getContext(), count)))
      starts.push_back(row.inside.select(row.address, -kChunkBytes));
  }

  /// Calls `body` in a loop, with the first of `step` rows. Within it, `startOf` knows those.
  void forEach(int step, function_ref<void(Int)> body) {
    auto turn = [&](OpBuilder &, Location, Value first, ValueRange waiting) {
      starts = waiting;
      emitLoop(e, (e.constant(count) - first).min(kWarpThreads), step,
               [&](Int down) { body(down + first); });
      std::rotate(starts.begin(), starts.begin() + 1, starts.end());
      scf::YieldOp::create(e.b, starts);
    };
    auto loop = scf::ForOp::create(e.b, e.constant(0), e.constant(count), e.constant(kWarpThreads),
                                   Registers(starts), turn);
    keepRolled(loop);
    starts = ValueRange(loop.getResults()); // They have come full circle.
  }

  Int startOf(Int row) const { return {e.b, readLane(e.b, starts.front(), row)}; }

  /// Outside `forEach`: those of one of the first 32 rows, and of every 32nd after it.
  SmallVector<Int> startsOf(Int row) const {
    return llvm::map_to_vector(starts,
                               [&](Value known) { return Int(e.b, readLane(e.b, known, row)); });
  }

  /// The sign takes half the comparisons that a whole address would.
  Int isOutside(Int start) const { return Int(e.b, unpack(e.b, start, e.b.getI32Type())[1]) < 0; }

private:
  Emitter &e;
  int count;
  Registers starts;
};

/// `index < limit`, for an index that cannot pass the next multiple of 32.
Int isBelow(Emitter &e, Int index, int limit) {
  return limit % kWarpThreads == 0 ? Int(e.b, 1, 1) : index < limit;
}

/// The elements after each row's last whole chunk, a lane to each.
void copyStubsIn(Emitter &e, Type element, Rows rows, const Columns &columns, SharedFormat buffer,
                 Int address) {
  auto [stub, count] = columns.stub();
  emitIf(e, stub.within(buffer.columns) & !count.equals(0), [&] {
    awaitChunkLoads(e.b); // Other lanes write zeros there.
    e.machine.syncWarp();
    rows.forEach(1, [&](Int row) {
      Int start = rows.startOf(row), column = stub + e.lane;
      emitIf(e, (e.lane < count) & !rows.isOutside(start), [&] {
        Value loaded = e.machine.load(element, columns.addressOf(start, column), Int(e.b, 1, 1));
        storeShared(e.b, loaded, address + buffer.offsetOf(row, column));
      });
      e.machine.syncWarp();
    });
    fenceAsyncProxy(e.b);
  });
}

/// In a panel of 128 bytes eight lanes share a row, so the warp reads four cache lines at a time.
/// Beside the workers' dots a shuffle takes long to come back, so each step first asks for all its
/// rows. It takes them from every 32, since those places differ by constants.
void startChunksIn(Emitter &e, const tile::Access &from, RankedTensorType tile, Int address,
                   function_ref<void()> awaitRoom) {
  constexpr int kFewPanels = 4;
  constexpr int kLeastStep = 8; // The swizzle repeats after so many rows.
  SharedFormat buffer(tile);
  Columns columns(e, from, buffer);
  int lanesInRow = buffer.panelRowBytes / kChunkBytes, rowsAtOnce = kWarpThreads / lanesInRow;
  int step = std::max(kLeastStep, rowsAtOnce);
  Int ownRow = e.lane / lanesInRow, ownColumn = e.lane % lanesInRow * columns.perChunk();
  Rows rows(e, from, buffer.rows);

  auto copy = [&](Int start, Int target, bool mayBeCut) {
    Int source = columns.addressOf(start, ownColumn);
    for (int panel = 0; panel < buffer.columns; panel += buffer.panelColumns())
      startChunkLoad(e.b, target + buffer.offsetOfColumn(panel),
                     source + panel * buffer.elementBytes,
                     mayBeCut ? rows.isOutside(start) | !columns.hasChunkAt(ownColumn + panel)
                              : rows.isOutside(start));
  };
  auto copyStep = [&](Int first, bool mayBeCut) {
    SmallVector<std::pair<Int, SmallVector<Int>>> asked;
    for (int down = 0; down < step; down += rowsAtOnce)
      asked.emplace_back(ownRow + down, rows.startsOf(first + ownRow + down));
    e.machine.syncWarp(); // ptxas moves no shuffle past this.
    for (const auto &[row, starts] : asked) {
      Int target = address + first * buffer.panelRowBytes + buffer.offsetOf(row, ownColumn);
      for (auto [turn, start] : llvm::enumerate(starts)) {
        int down = static_cast<int>(turn) * kWarpThreads;
        bool isWhole = down + kWarpThreads <= buffer.rows;
        emitIf(e, isWhole ? Int(e.b, 1, 1) : first + row + down < buffer.rows,
               [&] { copy(start, target + down * buffer.panelRowBytes, mayBeCut); });
      }
    }
  };
  auto copyAll = [&](bool mayBeCut) {
    emitLoop(e, e.constant(std::min(buffer.rows, kWarpThreads)), step,
             [&](Int first) { copyStep(first, mayBeCut); });
    if (mayBeCut)
      copyStubsIn(e, tile.getElementType(), rows, columns, buffer, address);
  };
  awaitRoom();
  // In wide rows, testing each chunk's column would be most of the warp's work.
  if (buffer.columns <= kFewPanels * buffer.panelColumns())
    return copyAll(true);
  emitIf(e, columns.hasChunksUpTo(buffer.columns), [&] { copyAll(false); }, [&] { copyAll(true); });
}

} // namespace

void copyRowsIn(Emitter &e, const tile::Access &from, RankedTensorType tile, Int address) {
  startChunksIn(e, from, tile, address, [] {});
  awaitChunkLoads(e.b);
  fenceAsyncProxy(e.b);
}

void startRowsIn(Emitter &e, const tile::Access &from, RankedTensorType tile, Int address,
                 Int barrier, function_ref<void()> awaitRoom) {
  startChunksIn(e, from, tile, address, awaitRoom);
  holdForChunkLoads(e.b, barrier);
}

/// Eight rows of 32 columns are in flight at a time.
void copyElementsIn(Emitter &e, const tile::Access &from, RankedTensorType tile, Int address) {
  constexpr int kRowsAtOnce = 8;
  SharedFormat buffer(tile);
  Rows rows(e, from, buffer.rows);
  rows.forEach(kRowsAtOnce, [&](Int first) {
    emitLoop(e, e.constant(buffer.columns), kWarpThreads, [&](Int across) {
      Int column = across + e.lane;
      Place offset = step(e, {Int(e.b, 0, 64), Int(e.b, 1, 1)}, from, from.axes.back(), column);
      Registers elements;
      for (int row = 0; row < kRowsAtOnce; ++row) {
        Int start = rows.startOf(first + row);
        elements.push_back(e.machine.load(from.type().getElementType(), start + offset.address,
                                          offset.inside & !rows.isOutside(start)));
      }
      emitIf(e, isBelow(e, column, buffer.columns), [&] {
        for (auto [row, element] : llvm::enumerate(elements)) {
          if (from.type().getElementType() != tile.getElementType())
            element = arith::TruncFOp::create(e.b, tile.getElementType(), element);
          storeShared(e.b, element, address + buffer.offsetOf(first + row, column));
        }
      });
    });
  });
  fenceAsyncProxy(e.b);
}

void addElementsOut(Emitter &e, const tile::Access &to, RankedTensorType tile, Int address,
                    Int isFirst) {
  SharedFormat buffer(tile);
  Place fixed = locate(e, to, {}).front();
  emitLoop(e, e.constant(buffer.rows), 1, [&](Int row) {
    Place start = step(e, fixed, to, to.axes.front(), row);
    emitLoop(e, e.constant(buffer.columns), kWarpThreads, [&](Int across) {
      Int column = across + e.lane;
      emitIf(e, isBelow(e, column, buffer.columns), [&] {
        addOrStore(e,
                   loadShared(e.b, tile.getElementType(), address + buffer.offsetOf(row, column)),
                   step(e, start, to, to.axes.back(), column), isFirst);
      });
    });
  });
}

void copyVectorIn(Emitter &e, const tile::Access &from, RankedTensorType tile, Int address) {
  SharedFormat buffer(tile);
  SpreadAttr spread = acrossLanes(e.b.getContext(), buffer.columns);
  Registers elements = llvm::map_to_vector(locate(e, from, spread), [&](Place place) {
    return e.machine.load(tile.getElementType(), place.address, place.inside);
  });
  for (auto [element, position] : llvm::zip_equal(elements, e.positions(spread)))
    emitIf(e, isBelow(e, position, buffer.columns),
           [&] { storeShared(e.b, element, address + position * buffer.elementBytes); });
}

/// The four lanes that hold a row in registers are the ones that copy it.
void copyRowsOut(Emitter &e, const tile::Access &to, ArrayRef<Place> rows, int column,
                 SharedFormat buffer, Int address) {
  constexpr int kLanesInRow = 4;
  Columns columns(e, to, buffer);
  Int ownRow = e.lane / kLanesInRow, ownColumn = e.lane % kLanesInRow * columns.perChunk();
  auto forEachRow = [&](function_ref<void(Place, Int)> copy) {
    for (auto [index, row] : llvm::enumerate(rows))
      copy(row, ownRow + index * (kWarpThreads / kLanesInRow));
  };

  for (int step = 0; step < buffer.columns; step += kLanesInRow * columns.perChunk()) {
    Int across = ownColumn + step;
    Int whole = (across < buffer.columns) & columns.hasChunkAt(across + column);
    forEachRow([&](Place row, Int down) {
      storeChunk(e.b, columns.addressOf(row.address, across + column),
                 address + buffer.offsetOf(down, across % buffer.columns), row.inside & whole);
    });
  }

  auto [stub, count] = columns.stub();
  emitLoop(e, (stub - column).within(buffer.columns).select(count, 0), 1, [&](Int index) {
    forEachRow([&](Place row, Int down) {
      Value bits = loadShared(e.b, e.b.getIntegerType(8 * buffer.elementBytes),
                              address + buffer.offsetOf(down, stub + index - column));
      e.machine.store(bits, columns.addressOf(row.address, stub + index),
                      row.inside & ownColumn.equals(0));
    });
  });
  e.machine.syncWarp();
}

} // namespace kiln::hopper
