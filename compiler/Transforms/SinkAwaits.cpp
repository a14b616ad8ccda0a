#include "compiler/Transforms/Passes.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln {

#define GEN_PASS_DEF_SINKAWAITS
#include "compiler/Transforms/Passes.h.inc"

namespace {

/// Whether `value` is a result of `op`, or of a branch that hands one on when not taken.
bool comesFrom(Value value, Operation *op) {
  auto branch = value.getDefiningOp<scf::IfOp>();
  return value.getDefiningOp() == op ||
         (branch &&
          comesFrom(branch.elseYield().getOperand(cast<OpResult>(value).getResultNumber()), op));
}

/// Whether `op` takes over the place that `operand` of a dot is being read from.
bool overwrites(Operation *op, Value operand) {
  if (isa<SharedType>(operand.getType()))
    return isa<ShareOp>(op);
  if (auto fetch = dyn_cast<FetchOp>(op); fetch && isa<SlotType>(operand.getType())) {
    auto own = operand.getDefiningOp<FetchOp>();
    return !own || own.getRing() == fetch.getRing();
  }
  // A carried tile lives in the same registers as its successor.
  auto carried = dyn_cast<BlockArgument>(operand);
  auto loop = dyn_cast<scf::ForOp>(op->getParentOp());
  return loop && carried && carried.getOwner() == op->getBlock() &&
         comesFrom(loop.getTiedLoopYieldedValue(carried)->get(), op);
}

bool mustFollow(Operation *op, AwaitOp await) {
  MmaOp mma = await.getMma();
  // A promotion frees the product's registers, which the next dot needs.
  return op->hasTrait<OpTrait::IsTerminator>() ||
         (isa<MmaOp>(op) && !await.getPromotion().empty()) ||
         (op->getNumRegions() > 0 && holds<MmaOp, FetchOp, ShareOp, scf::ForOp>(op)) ||
         llvm::any_of(await->getUsers(), [&](Operation *user) { return op->isAncestor(user); }) ||
         overwrites(op, mma.getLhs()) || overwrites(op, mma.getRhs());
}

/// Dots end in the order they start. ptxas serialises them all if the waits are in another.
void keepInOrder(AwaitOp await) {
  if (!await.getPromotion().empty())
    return;
  for (AwaitOp other : await->getBlock()->getOps<AwaitOp>())
    if (other->isBeforeInBlock(await) && await.getMma()->isBeforeInBlock(other.getMma()))
      return await->moveBefore(other);
}

struct SinkAwaits : impl::SinkAwaitsBase<SinkAwaits> {
  void runOnOperation() override {
    for (auto await : collect<AwaitOp>(getOperation())) {
      Operation *next = await->getNextNode();
      while (next && !mustFollow(next, await))
        next = next->getNextNode();
      Block *block = await->getBlock();
      await->moveBefore(block, next ? next->getIterator() : block->end());
    }
    llvm::for_each(collect<AwaitOp>(getOperation()), keepInOrder);
  }
};

} // namespace
} // namespace kiln
