#include "compiler/Transforms/Intervals.h"
#include "compiler/Transforms/Passes.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kiln {

#define GEN_PASS_DEF_BYPASSGATHERS
#include "compiler/Transforms/Passes.h.inc"

namespace {

/// Whether `picks` are made of a whole matrix that was clamped or divided, and of no product: a
/// hash overflows on purpose, and intervals would not see that.
bool mayLevelOff(ValueRange picks) {
  SetVector<Operation *> steps;
  BackwardSliceOptions options(
      [](Operation *step) { return llvm::any_of(step->getResults(), tile::isTile); });
  options.inclusive = options.omitBlockArguments = true;
  for (Value pick : picks)
    if (pick.getDefiningOp() && failed(getBackwardSlice(pick, &steps, options)))
      return false;
  auto levels = [&](Operation *step) {
    return isa<arith::MinSIOp, arith::MaxSIOp, arith::FloorDivSIOp>(step) &&
           step->getResult(0).getType() == picks.front().getType();
  };
  return llvm::any_of(steps, levels) && llvm::none_of(steps, llvm::IsaPred<arith::MulIOp>);
}

/// An access, and the steps that take what it loads as far as another tile. With those in the
/// branch, a scalar that stands for the whole tile needs no registers.
SmallVector<Operation *> withFirstUses(Operation *access) {
  auto varies = [](Value value) {
    return !value.getDefiningOp<tile::SplatOp>() && !matchPattern(value, m_Constant());
  };
  SmallVector<Operation *> steps{access};
  while (steps.back()->hasOneUse()) {
    Operation *user = *steps.back()->user_begin();
    if (user->getBlock() != access->getBlock() || !user->hasTrait<OpTrait::Elementwise>())
      break;
    steps.push_back(user);
    if (llvm::count_if(user->getOperands(), varies) > 1)
      break;
  }
  return steps;
}

/// Emits `op` as it is when every element picks `place`.
Operation *atOnePlace(ImplicitLocOpBuilder &b, Operation *op, tile::Access access,
                      ValueRange place) {
  if (auto store = dyn_cast<tile::StoreOp>(op)) { // Its lowering adds up what shares a place.
    auto picks = llvm::map_to_vector(place, [&](Value index) -> Value {
      return tile::SplatOp::create(b, access.picks.front().getType(), index);
    });
    access.picks = picks;
    return access.create<tile::StoreOp>(b, store.getValue(), store.getCombinerAttr());
  }
  SmallVector<Value> indices(access.indices);
  for (auto [axis, index] : llvm::zip_equal(access.pickedAxes, place))
    indices[axis] = Int(b, indices[axis]) + index;
  Type type = op->getResult(0).getType();
  tile::Access single{.view = access.view, .indices = indices};
  return tile::SplatOp::create(b, type, single.create<tile::LoadOp>(b, getElementTypeOrSelf(type)));
}

void bypass(Operation *op, const tile::Access &access) {
  if (access.pickedRank() != 2 || !op->getParentOfType<scf::ForOp>() || !mayLevelOff(access.picks))
    return;

  SmallVector<Operation *> steps = withFirstUses(op);
  ImplicitLocOpBuilder b(op->getLoc(), steps.back());
  Int isLevel(b, 1, 1);
  SmallVector<Value> place;
  for (Value pick : access.picks) {
    std::optional<Interval> range = boundsOf(b, pick);
    if (!range)
      return;
    isLevel = isLevel & range->low.equals(range->high);
    place.push_back(range->low);
  }

  auto finish = [&](Operation *last) {
    IRMapping copies;
    copies.map(op->getResults(), last->getResults());
    for (Operation *step : llvm::drop_begin(steps))
      last = b.clone(*step, copies);
    scf::YieldOp::create(b, last->getResults());
  };
  auto level = [&](OpBuilder &, Location) { finish(atOnePlace(b, op, access, place)); };
  auto uneven = [&](OpBuilder &, Location) { finish(b.clone(*op)); };
  steps.back()->replaceAllUsesWith(scf::IfOp::create(b, isLevel, level, uneven));
  for (Operation *step : llvm::reverse(steps))
    step->erase();
}

struct BypassGathers : impl::BypassGathersBase<BypassGathers> {
  void runOnOperation() override {
    for (auto load : collect<tile::LoadOp>(getOperation()))
      bypass(load, tile::Access::of(load));
    for (auto store : collect<tile::StoreOp>(getOperation()))
      if (store.getCombiner() == tile::Combiner::Sum)
        bypass(store, tile::Access::of(store));
  }
};

} // namespace
} // namespace kiln
