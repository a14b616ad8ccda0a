#include "compiler/Transforms/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln {

#define GEN_PASS_DEF_DEFERSUMS
#include "compiler/Transforms/Passes.h.inc"

namespace {

tile::ReduceOp asRowSum(Value value) {
  auto reduce = value.getDefiningOp<tile::ReduceOp>();
  bool matches = reduce && reduce.getCombiner() == tile::Combiner::Sum && reduce.getAxis() == 1;
  return matches ? reduce : nullptr;
}

/// Defers a carried `total` that starts at zero and becomes `total + sum(x)` or
/// `fma(total, factor, sum(x))`, where the sum may have a factor too. All are linear, so they hold
/// for each thread's part of the sum.
void defer(scf::ForOp loop, BlockArgument total) {
  OpOperand *init = loop.getTiedLoopInit(total);
  Value next = loop.getTiedLoopYieldedValue(total)->get();
  Operation *update = next.getDefiningOp();
  if (!matchPattern(init->get(), m_AnyZeroFloat()) || !total.hasOneUse() || !next.hasOneUse() ||
      *total.user_begin() != update || !isa<arith::AddFOp, math::FmaOp>(update))
    return;
  OpOperand &addend = update->getOpOperands().back();
  auto scaled = addend.get().getDefiningOp<arith::MulFOp>();
  tile::ReduceOp sum = asRowSum(scaled ? scaled.getLhs() : addend.get());
  if (!sum)
    return;

  RankedTensorType source = sum.getSource().getType();
  Type element = source.getElementType();
  SpreadAttr rows = spreadOf(source, 0), columns = spreadOf(source, 1);
  RankedTensorType parts =
      laidOut(element, {rows, columns.filter([](Digit digit) { return !digit.picksRegister(); })});

  ImplicitLocOpBuilder b(sum.getLoc(), update);
  auto forEachPart = [&](Value factor) -> Value {
    Type column = laidOut(element, {rows, SpreadAttr::get(b.getContext(), {})});
    return tile::BroadcastOp::create(b, parts, tile::ExpandOp::create(b, column, factor, 1));
  };
  for (OpOperand &factor : update->getOpOperands().drop_back())
    if (factor.get() != total)
      factor.set(forEachPart(factor.get()));
  addend.set(FoldOp::create(b, parts, tile::Combiner::Sum, sum.getSource(), 1));
  if (scaled)
    addend.set(arith::MulFOp::create(b, addend.get(), forEachPart(scaled.getRhs())));
  // Left in place, a sum across warps would still pass through shared memory.
  if (scaled && scaled->use_empty())
    scaled.erase();
  if (sum->use_empty())
    sum.erase();

  b.setInsertionPoint(loop);
  init->set(arith::ConstantOp::create(b, b.getZeroAttr(parts)));
  b.setInsertionPointAfter(loop);
  Value result = loop.getTiedLoopResult(total);
  auto finished = tile::ReduceOp::create(b, result.getType(), tile::Combiner::Sum, result, 1);
  result.replaceAllUsesExcept(finished, finished);
  for (Value value : {Value(total), next, result})
    value.setType(parts);
}

struct DeferSums : impl::DeferSumsBase<DeferSums> {
  void runOnOperation() override {
    for (auto loop : collect<scf::ForOp>(getOperation()))
      for (BlockArgument carried : loop.getRegionIterArgs())
        defer(loop, carried);
  }
};

} // namespace
} // namespace kiln
