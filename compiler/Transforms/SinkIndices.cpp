#include "compiler/Transforms/Passes.h"

using namespace mlir;

namespace kiln {

#define GEN_PASS_DEF_SINKINDICES
#include "compiler/Transforms/Passes.h.inc"

namespace {

bool makesIndices(Operation *op) {
  return op->getNumResults() == 1 && op->getNumRegions() == 0 && isPure(op) &&
         tile::isTile(op->getResult(0)) && getElementTypeOrSelf(op->getResult(0)).isInteger();
}

/// The arm that holds `user`, of a branch in `block`.
Block *armAround(Operation *user, Block *block) {
  while (user->getBlock() != block && user->getParentOp()->getBlock() != block)
    user = user->getParentOp();
  bool isInArm = user->getBlock() != block && isa<scf::IfOp>(user->getParentOp());
  return isInArm ? user->getBlock() : nullptr;
}

void sink(Operation *op) {
  auto armOf = [&](Operation *user) { return armAround(user, op->getBlock()); };
  if (!llvm::all_of(op->getUsers(), armOf))
    return;
  while (!op->use_empty()) {
    Block *arm = armOf(*op->user_begin());
    op->replaceUsesWithIf(OpBuilder::atBlockBegin(arm).clone(*op)->getResults(),
                          [&](OpOperand &use) { return armOf(use.getOwner()) == arm; });
  }
  op->erase();
}

struct SinkIndices : impl::SinkIndicesBase<SinkIndices> {
  void runOnOperation() override {
    auto ops = collect<Operation *>(getOperation());
    for (Operation *op : llvm::reverse(ops))
      if (makesIndices(op))
        sink(op);
  }
};

} // namespace
} // namespace kiln
