#include "compiler/Transforms/Passes.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln {

#define GEN_PASS_DEF_TAKETURNS
#include "compiler/Transforms/Passes.h.inc"

namespace {

/// A turn spans the dots that start back to back. It must not span a `share` or a `put`, which wait
/// for the very warpgroups that wait for the turn.
void bracket(MmaOp first) {
  Operation *last = first;
  for (Operation *op = first; op && !holds<AwaitOp, ShareOp, PutOp>(op); op = op->getNextNode())
    if (isa<MmaOp>(op))
      last = op;

  ImplicitLocOpBuilder b(first.getLoc(), first);
  TakeTurnOp::create(b);
  b.setInsertionPointAfter(last);
  PassTurnOp::create(b);
}

struct TakeTurns : impl::TakeTurnsBase<TakeTurns> {
  void runOnOperation() override {
    if (!getOperation()->hasAttr(kTurnsAttr) || warpgroupsOf(getOperation()) == 1)
      return;
    for (auto loop : collect<scf::ForOp>(getOperation())) {
      if (auto dots = loop.getOps<MmaOp>(); !dots.empty())
        bracket(*dots.begin());
      if (loop->hasAttr(kPassingAttr)) {
        auto b = ImplicitLocOpBuilder::atBlockTerminator(loop.getLoc(), loop.getBody());
        TakeTurnOp::create(b);
        PassTurnOp::create(b);
      }
    }
  }
};

} // namespace
} // namespace kiln
