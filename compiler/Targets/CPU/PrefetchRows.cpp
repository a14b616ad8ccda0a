#include "compiler/Support/Walks.h"
#include "compiler/Targets/CPU/Passes.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace kiln::cpu {

#define GEN_PASS_DEF_PREFETCHROWS
#include "compiler/Targets/CPU/Passes.h.inc"

namespace {

/// Gathers, each after its inputs, the ops of `loop` that lead to `op`. Fails unless they follow
/// from its counter and from memory alone.
bool gatherSteps(Operation *op, scf::ForOp loop, SetVector<Operation *> &steps) {
  for (Value operand : op->getOperands()) {
    Operation *step = operand.getDefiningOp();
    if (operand == loop.getInductionVar() || loop.isDefinedOutsideOfLoop(operand) ||
        steps.contains(step))
      continue;
    if (!step || step->getNumRegions() > 0 || !(isPure(step) || isa<tile::LoadOp>(step)) ||
        isa<tile::DotOp>(step) || !gatherSteps(step, loop, steps))
      return false;
    steps.insert(step);
  }
  return true;
}

bool loadsRows(tile::LoadOp load) {
  tile::Access access = tile::Access::of(load);
  return tile::isTile(load) && tile::typeOf(load).getRank() == 2 && !access.type().getStrided() &&
         llvm::is_contained(access.axes, std::ssize(access.indices) - 1);
}

/// Just before the load, so that nothing parts it from its first use.
void prefetchNext(tile::LoadOp load, scf::ForOp loop) {
  SetVector<Operation *> steps;
  if (!gatherSteps(load, loop, steps))
    return;
  ImplicitLocOpBuilder b(load.getLoc(), load);
  IRMapping next;
  next.map(loop.getInductionVar(),
           arith::AddIOp::create(b, loop.getInductionVar(), loop.getStep()));
  for (Operation *step : steps)
    b.clone(*step, next);
  auto later = cast<tile::LoadOp>(b.clone(*load, next));
  tile::Access::of(later).create<PrefetchOp>(b, tile::typeOf(load));
  later.erase();
}

struct PrefetchRows : impl::PrefetchRowsBase<PrefetchRows> {
  void runOnOperation() override {
    for (auto load : collect<tile::LoadOp>(getOperation()))
      if (auto loop = dyn_cast<scf::ForOp>(load->getParentOp()); loop && loadsRows(load))
        prefetchNext(load, loop);
  }
};

} // namespace
} // namespace kiln::cpu
