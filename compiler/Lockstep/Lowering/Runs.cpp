// Loads and stores of aligned rows, in which each thread moves its neighbouring elements at once.

#include "compiler/Lockstep/Lowering/Emitter.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lockstep {

namespace {

class Runs {
public:
  static bool suit(Emitter &e, const tile::Access &access, Value value) {
    if (!tile::isTile(value))
      return false;
    RankedTensorType type = tile::typeOf(value);
    return e.crew > 1 ? hasAlignedRows(type, access) && runOf(e, type) > 1
                      : e.hardware.movesInPieces(type, access);
  }

  Runs(Emitter &e, const tile::Access &access, Value tile)
      : length(runOf(e, tile::typeOf(tile))), e(e), access(access), spreads(spreadsOf(tile)) {
    e.parameterOf(access.view).alignment = kChunkBytes;
    e.parameterOf(access.view).wholeChunks = e.crew > 1;
  }

  /// False if the view ends within a run. A crew has no registers to spare for that case.
  Int areWhole() const { return (e.extentOf(access.view, access.axes.back()) % length).equals(0); }

  SmallVector<Place> starts() const {
    Int first = e.integer(access.indices.back()) + e.firstPosition(spreads[1]);
    Int width = e.extentOf(access.view, access.axes.back());
    int size = bytesOf(access.type().getElementType());
    SmallVector<Place> places;
    for (Place row : locate(e, access, spreads[0]))
      for (int across : spreads[1].registerOffsets())
        if (across % length == 0)
          places.push_back({row.address + first.toI64() * size + across * size,
                            row.inside & (first + across).within(width)});
    return places;
  }

  const int length;

private:
  Emitter &e;
  tile::Access access;
  SmallVector<SpreadAttr> spreads;
};

} // namespace

void lower(Emitter &e, tile::LoadOp op) {
  if (!Runs::suit(e, tile::Access::of(op), op))
    return lanes::lower(e, op);
  Runs runs(e, tile::Access::of(op), op);
  Type element = tile::typeOf(op).getElementType();
  auto inRuns = [&] {
    Type run = e.b.getIntegerType(runs.length * element.getIntOrFloatBitWidth());
    return llvm::map_to_vector(
        runs.starts(), [&](Place at) { return e.machine.load(run, at.address, at.inside); });
  };
  auto byElements = [&] {
    lanes::lower(e, op);
    Registers elements = e.registers(op), packed;
    for (size_t index = 0; index < elements.size(); index += runs.length)
      packed.push_back(packAll(e.b, ValueRange(elements).slice(index, runs.length)));
    return packed;
  };
  Registers loaded = e.crew > 1 ? inRuns() : emitChoice(e, runs.areWhole(), inRuns, byElements);
  Registers elements;
  for (Value run : loaded)
    llvm::append_range(elements, unpackAll(e.b, run, element));
  e.define(op, elements);
}

void lower(Emitter &e, tile::StoreOp op) {
  if (op.getCombiner() || !Runs::suit(e, tile::Access::of(op), op.getValue()))
    return lanes::lower(e, op);
  Runs runs(e, tile::Access::of(op), op.getValue());
  auto inRuns = [&] {
    Int isFirst = e.holdsFirstCopy(spreadsOf(op.getValue()));
    Registers elements = e.registers(op.getValue());
    for (auto [index, at] : llvm::enumerate(runs.starts()))
      e.machine.store(packAll(e.b, ValueRange(elements).slice(index * runs.length, runs.length)),
                      at.address, at.inside & isFirst);
  };
  e.crew > 1 ? inRuns() : emitIf(e, runs.areWhole(), inRuns, [&] { lanes::lower(e, op); });
}

} // namespace kiln::lockstep
