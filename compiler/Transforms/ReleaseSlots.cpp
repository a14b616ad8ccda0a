#include "compiler/Transforms/Passes.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln {

#define GEN_PASS_DEF_RELEASESLOTS
#include "compiler/Transforms/Passes.h.inc"

namespace {

/// The last op of `block` during which `slot` is still read, if any.
Operation *lastReader(Value slot, Block *block) {
  Operation *last = nullptr;
  for (Operation *user : slot.getUsers()) {
    Operation *end = isa<MmaOp>(user) ? *user->user_begin() : user;
    end = block->findAncestorOpInBlock(*end);
    if (end && (!last || last->isBeforeInBlock(end)))
      last = end;
  }
  return last;
}

/// Releases `slot` once on every path through `block`, unless it is handed on to another value.
void releaseIn(Block *block, Value slot) {
  Operation *last = lastReader(slot, block);
  if (last && !isa<ReadOp, PeekOp>(last) && llvm::is_contained(last->getOperands(), slot))
    return;
  if (auto branch = dyn_cast_if_present<scf::IfOp>(last); branch && branch.elseBlock()) {
    releaseIn(branch.thenBlock(), slot);
    releaseIn(branch.elseBlock(), slot);
    return;
  }

  auto b = OpBuilder::atBlockBegin(block);
  if (last)
    b.setInsertionPointAfter(last);
  else if (slot.getParentBlock() == block)
    b.setInsertionPointAfterValue(slot);
  ReleaseOp::create(b, slot.getLoc(), slot);
}

struct ReleaseSlots : impl::ReleaseSlotsBase<ReleaseSlots> {
  void runOnOperation() override {
    for (Value value : valuesIn(getOperation()))
      if (isa<SlotType>(value.getType()))
        releaseIn(value.getParentBlock(), value);
  }
};

} // namespace
} // namespace kiln
