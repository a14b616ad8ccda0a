// Which loads and stores go in runs.

#include "compiler/Lockstep/Lowering/Emitter.h"

#include "compiler/Transforms/Divisors.h"

using namespace mlir;

namespace kiln::lockstep {

/// `op` moves `value`.
static std::optional<Runs> runsFor(Emitter &e, auto op, Value value) {
  if (!tile::isTile(value))
    return {};
  auto access = tile::Access::of(op);
  RankedTensorType type = tile::typeOf(value);
  const int length = runOf(e, type);
  if (e.tested.contains(op))
    return Runs{length, e.areTestedWhole ? Runs::Whole : Runs::Nothing};
  if (e.crew > 1 && length > 1 && access.type().getStrided() && hasPlainRows(type, access))
    return Runs{length};
  if (e.crew > 1 ? length == 1 || !hasAlignedRows(type, access)
                 : !e.hardware.movesInPieces(type, access))
    return {};
  e.parameterOf(access.view).alignment = kChunkBytes;
  e.parameterOf(access.view).wholeChunks = e.crew > 1; // A crew has few registers to spare.
  return Runs{length, e.crew > 1 ? Runs::Whole : Runs::Aligned};
}

static std::optional<Runs> runsFor(Emitter &e, tile::LoadOp op) { return runsFor(e, op, op); }

static std::optional<Runs> runsFor(Emitter &e, tile::StoreOp op) {
  return op.getCombiner() ? std::nullopt : runsFor(e, op, op.getValue());
}

void lowerByAlignment(Emitter &e) {
  Int areWhole(e.b, 1, 1);
  auto test = [&](auto op) {
    std::optional<Runs> runs = runsFor(e, op);
    if (!runs || runs->promise != Runs::Nothing)
      return;
    Int isWhole = liesInRuns(e, op.getView(), runs->length);
    auto testIfExtent = [&](Value term) {
      auto extent = term.getDefiningOp<tile::ExtentOp>();
      if (extent)
        isWhole = isWhole &
                  (e.extentOf(extent.getView(), static_cast<int>(extent.getAxis())) % runs->length)
                      .equals(0);
      return extent != nullptr;
    };
    if (knownDivisor(op.getIndices().back(), runs->length, testIfExtent) != runs->length)
      return;
    areWhole = areWhole & isWhole;
    e.tested.insert(op);
  };
  e.kernel.walk([&](tile::LoadOp op) { test(op); });
  e.kernel.walk([&](tile::StoreOp op) { test(op); });

  auto lowerBody = [&](bool whole) {
    e.areTestedWhole = whole;
    e.lowerBlock(e.kernel.front());
  };
  if (e.tested.empty())
    return lowerBody(false);
  emitIf(e, areWhole, [&] { lowerBody(true); }, [&] { lowerBody(false); });
}

void lower(Emitter &e, tile::LoadOp op) {
  std::optional<Runs> runs = runsFor(e, op);
  runs ? lanes::lower(e, op, *runs) : lanes::lower(e, op);
}

void lower(Emitter &e, tile::StoreOp op) {
  std::optional<Runs> runs = runsFor(e, op);
  runs ? lanes::lower(e, op, *runs) : lanes::lower(e, op);
}

} // namespace kiln::lockstep
