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
    if (e.crew == 1)
      return e.hardware.movesInPieces(type, access);
    return runOf(e, type) > 1 &&
           (access.type().getStrided() ? hasPlainRows(type, access) : hasAlignedRows(type, access));
  }

  Runs(Emitter &e, const tile::Access &access, Value tile)
      : length(runOf(e, tile::typeOf(tile))), areCertain(e.crew > 1 && !access.type().getStrided()),
        e(e), access(access), spreads(spreadsOf(tile)) {
    if (access.type().getStrided())
      return;
    e.parameterOf(access.view).alignment = kChunkBytes;
    e.parameterOf(access.view).wholeChunks = areCertain;
  }

  /// False if the view ends within a run, or is strided and does not happen to be aligned.
  Int areWhole() const {
    const int last = access.axes.back();
    Int width = e.extentOf(access.view, last);
    if (!access.type().getStrided())
      return (width % length).equals(0);
    const Parameter &view = e.parameterOf(access.view);
    Int start(e.b, LLVM::PtrToIntOp::create(e.b, e.b.getI64Type(), e.arguments.data(view)));
    Int elements = (width | e.integer(access.indices.back())).toI64();
    for (int axis : llvm::seq(last))
      elements = elements | e.arguments.stride(view, axis);
    const int size = bytesOf(access.type().getElementType());
    Int isAdjacent = Int(e.b, e.arguments.stride(view, last)).equals(1) | width.equals(0);
    return isAdjacent & ((start | elements * size) & (length * size - 1)).equals(0);
  }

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
  const bool areCertain; ///< A crew has few registers to spare, so launches must see to that.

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
  Registers loaded =
      runs.areCertain ? inRuns() : emitChoice(e, runs.areWhole(), inRuns, byElements);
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
  runs.areCertain ? inRuns() : emitIf(e, runs.areWhole(), inRuns, [&] { lanes::lower(e, op); });
}

} // namespace kiln::lockstep
