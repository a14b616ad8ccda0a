#include "compiler/Transforms/Intervals.h"
#include "compiler/Transforms/Passes.h"

#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

using namespace mlir;

namespace kiln {

#define GEN_PASS_DEF_BOUNDMASKEDLOOPS
#include "compiler/Transforms/Passes.h.inc"

namespace {

/// Emits a search for the first `n` in [begin, end) that passes `test`, giving `end` if none does.
Int bisect(ImplicitLocOpBuilder &b, Int begin, Int end, function_ref<Int(Int)> test) {
  SmallVector<Value> range{begin, end};
  auto loop = scf::WhileOp::create(
      b, ValueRange(range).getTypes(), range,
      [&](OpBuilder &, Location, ValueRange left) {
        scf::ConditionOp::create(b, Int(b, left[0]) < left[1], left);
      },
      [&](OpBuilder &, Location, ValueRange left) {
        Int low(b, left[0]), high(b, left[1]), middle = (low + high) >> 1, passes = test(middle);
        scf::YieldOp::create(b, {passes.select(low, middle + 1), passes.select(middle, high)});
      });
  return {b, loop.getResult(0)};
}

/// What is left of [lower, upper) without the runs at either end of which nothing `shows`.
std::pair<Int, Int> trim(ImplicitLocOpBuilder &b, Int lower, Int upper,
                         function_ref<Int(Int first, Int last)> shows) {
  Int begin = bisect(b, lower, upper, [&](Int n) { return shows(lower, n); });
  return {begin, bisect(b, begin, upper, [&](Int n) { return !shows(n, upper - 1); })};
}

void bound(tile::SkipUnlessOp skip) {
  scf::ForOp loop = skip.getLoop();
  ImplicitLocOpBuilder b(skip.getLoc(), loop);
  auto shows = [&](Int first, Int last) {
    return judgeMask(b, skip.getMask(), loop, {first, last}).any;
  };

  auto [begin, end] = trim(b, {b, loop.getLowerBound()}, {b, loop.getUpperBound()}, shows);
  loop.setLowerBound(begin);
  loop.setUpperBound(end);

  // A search always ends, so unlike other loops it may leave an outer one that it does not vary in.
  auto isMovable = [&](Operation *op, Region *) {
    bool isSearch = op == Value(begin).getDefiningOp() || op == Value(end).getDefiningOp();
    return isSearch || isPure(op);
  };
  if (auto outer = dyn_cast<scf::ForOp>(loop->getParentOp()))
    moveLoopInvariantCode(
        outer.getLoopRegions(),
        [&](Value value, Region *) { return outer.isDefinedOutsideOfLoop(value); }, isMovable,
        [&](Operation *op, Region *) { op->moveBefore(outer); });
}

/// Few steps are hidden from one warpgroup alone, so this scans. It leaves the last step to all, so
/// that a loop is empty for all of them or for none.
void boundOwnRows(tile::SkipUnlessOp skip) {
  scf::ForOp loop = skip.getLoop();
  ImplicitLocOpBuilder b(skip.getLoc(), loop);
  Type index = b.getI32Type();
  auto rows = pipe::OwnRowsOp::create(b, index, index, tile::typeOf(skip.getMask()).getDimSize(0));
  Interval own{{b, rows.getFirst()}, {b, rows.getLast()}};
  Int last = Int(b, loop.getUpperBound()) - 1;
  auto scan = scf::WhileOp::create(
      b, index, loop.getLowerBound(),
      [&](OpBuilder &, Location, ValueRange at) {
        Int step(b, at[0]), shows = judgeMask(b, skip.getMask(), loop, {step, step}, own).any;
        scf::ConditionOp::create(b, (step < last) & !shows, at);
      },
      [&](OpBuilder &, Location, ValueRange at) {
        scf::YieldOp::create(b, Value(Int(b, at[0]) + 1));
      });
  loop.setLowerBound(pipe::OwnStartOp::create(b, index, loop.getLowerBound(), scan.getResult(0)));
}

void boundRows(tile::SkipUnlessOp skip) {
  scf::ForOp loop = skip.getLoop();
  auto b = ImplicitLocOpBuilder::atBlockBegin(skip.getLoc(), loop.getBody());
  Int step(b, loop.getInductionVar());
  auto shows = [&](Int first, Int last) {
    return judgeMask(b, skip.getMask(), loop, {step, step}, Interval{first, last}).any;
  };
  int64_t height = tile::typeOf(skip.getMask()).getDimSize(0);
  auto [first, end] = trim(b, {b, 0}, {b, height}, shows);
  tile::ShownRowsOp::create(b, first, end, height, step);
}

struct BoundMaskedLoops : impl::BoundMaskedLoopsBase<BoundMaskedLoops> {
  using Base::Base;

  void runOnOperation() override {
    auto skips = collect<tile::SkipUnlessOp>(getOperation());
    for (tile::SkipUnlessOp skip : skips)
      if (!skip.getByRow())
        bound(skip);
    for (tile::SkipUnlessOp skip : skips) {
      if (skip.getByRow() && byWarpgroup &&
          !skip.getLoop().getLowerBound().getDefiningOp<pipe::OwnStartOp>())
        boundOwnRows(skip);
      if (skip.getByRow() && byRow && skip.getLoop().getOps<tile::ShownRowsOp>().empty())
        boundRows(skip);
      skip.erase();
    }
  }
};

} // namespace
} // namespace kiln
