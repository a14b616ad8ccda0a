// Loads and stores of aligned rows, in which each thread moves its neighbouring elements at once.

#include "compiler/Lanes/Emitter.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lanes {

Int liesInRuns(Emitter &e, Value source, int length) {
  const auto type = cast<tile::ViewType>(source.getType());
  const int last = static_cast<int>(type.getRank()) - 1;
  const Parameter &view = e.parameterOf(source);
  Int start(e.b, LLVM::PtrToIntOp::create(e.b, e.b.getI64Type(), e.arguments.data(view)));
  Int width = e.extentOf(source, last), elements = width.toI64();
  for (int axis : llvm::seq(last))
    elements = elements | e.arguments.stride(view, axis);
  const int size = bytesOf(type.getElementType());
  Int isAdjacent = Int(e.b, e.arguments.stride(view, last)).equals(1) | width.equals(0);
  return isAdjacent & ((start | elements * size) & (length * size - 1)).equals(0);
}

/// Whether every run of a tile's access is aligned, and all within the view or all outside.
static Int areWhole(Emitter &e, const tile::Access &access, Runs runs) {
  if (runs.promise == Runs::Aligned)
    return (e.extentOf(access.view, access.axes.back()) % runs.length).equals(0);
  return liesInRuns(e, access.view, runs.length) &
         (e.integer(access.indices.back()) % runs.length).equals(0);
}

static SmallVector<Place> startsOf(Emitter &e, const tile::Access &access, Value tile, Runs runs) {
  SmallVector<SpreadAttr> spreads = spreadsOf(tile);
  Int first = e.integer(access.indices.back()) + e.firstPosition(spreads[1]);
  Int width = e.extentOf(access.view, access.axes.back());
  int size = bytesOf(access.type().getElementType());
  SmallVector<Place> places;
  for (Place row : locate(e, access, spreads[0]))
    for (int across : spreads[1].registerOffsets())
      if (across % runs.length == 0)
        places.push_back({row.address + first.toI64() * size + across * size,
                          row.inside & (first + across).within(width)});
  return places;
}

void lower(Emitter &e, tile::LoadOp op, Runs runs) {
  auto access = tile::Access::of(op);
  Type element = tile::typeOf(op).getElementType();
  auto inRuns = [&] {
    Type run = e.b.getIntegerType(runs.length * element.getIntOrFloatBitWidth());
    return llvm::map_to_vector(startsOf(e, access, op, runs), [&](Place at) {
      return e.machine.load(run, at.address, at.inside);
    });
  };
  auto byElements = [&] {
    lower(e, op);
    Registers elements = e.registers(op), packed;
    for (size_t index = 0; index < elements.size(); index += runs.length)
      packed.push_back(packAll(e.b, ValueRange(elements).slice(index, runs.length)));
    return packed;
  };
  Registers loaded = runs.promise == Runs::Whole
                         ? inRuns()
                         : emitChoice(e, areWhole(e, access, runs), inRuns, byElements);
  Registers elements;
  for (Value run : loaded)
    llvm::append_range(elements, unpackAll(e.b, run, element));
  e.define(op, elements);
}

void lower(Emitter &e, tile::StoreOp op, Runs runs) {
  auto access = tile::Access::of(op);
  auto inRuns = [&] {
    Int isFirst = e.holdsFirstCopy(spreadsOf(op.getValue()));
    Registers elements = e.registers(op.getValue());
    for (auto [index, at] : llvm::enumerate(startsOf(e, access, op.getValue(), runs)))
      e.machine.store(packAll(e.b, ValueRange(elements).slice(index * runs.length, runs.length)),
                      at.address, at.inside & isFirst);
  };
  runs.promise == Runs::Whole ? inRuns()
                              : emitIf(e, areWhole(e, access, runs), inRuns, [&] { lower(e, op); });
}

} // namespace kiln::lanes
