#include "compiler/Transforms/Passes.h"

#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

using namespace mlir;

namespace kiln {

#define GEN_PASS_DEF_HOISTINVARIANTS
#include "compiler/Transforms/Passes.h.inc"

namespace {

bool mayMove(Operation *op, Region *) {
  return isPure(op) || (isa<tile::LoadOp>(op) && !tile::isTile(op->getResult(0)));
}

struct HoistInvariants : impl::HoistInvariantsBase<HoistInvariants> {
  void runOnOperation() override {
    getOperation().walk([](LoopLikeOpInterface loop) {
      moveLoopInvariantCode(
          loop.getLoopRegions(),
          [&](Value value, Region *) { return loop.isDefinedOutsideOfLoop(value); }, mayMove,
          [&](Operation *op, Region *) { loop.moveOutOfLoop(op); });
    });
  }
};

} // namespace
} // namespace kiln
