#include "compiler/Transforms/Derivations.h"
#include "compiler/Transforms/Passes.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln {

#define GEN_PASS_DEF_HIDESCALARLOADS
#include "compiler/Transforms/Passes.h.inc"

namespace {

bool givesIntegers(Operation *op) {
  return op->getNumResults() == 1 && getElementTypeOrSelf(op->getResult(0)).isInteger() &&
         (isRepeatable(op) || isa<tile::ExtentOp>(op));
}

/// Users go first, so one sweep moves whole chains.
void sinkIndexWorkTo(AwaitOp await) {
  Block *block = await->getBlock();
  Operation *first = await;
  auto isLater = [&](Operation *user) {
    return !block->findAncestorOpInBlock(*user)->isBeforeInBlock(first);
  };
  auto before = llvm::make_pointer_range(llvm::make_range(block->begin(), await->getIterator()));
  for (Operation *op : llvm::to_vector(llvm::reverse(before)))
    if (givesIntegers(op) && llvm::all_of(op->getUsers(), isLater))
      op->moveBefore(std::exchange(first, op));
}

struct HideScalarLoads : impl::HideScalarLoadsBase<HideScalarLoads> {
  void runOnOperation() override {
    SetVector<AwaitOp> awaits;
    for (auto load : collect<tile::LoadOp>(getOperation())) {
      auto waits = load->getBlock()->getOps<AwaitOp>();
      if (load.getType().isInteger() && isa<scf::ForOp>(load->getParentOp()) && !waits.empty() &&
          load->isBeforeInBlock(*waits.begin()))
        awaits.insert(*waits.begin());
    }
    llvm::for_each(awaits, sinkIndexWorkTo);
  }
};

} // namespace
} // namespace kiln
