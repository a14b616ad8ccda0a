// Code that never runs, though ptxas cannot tell, and that steers how it treats wgmma.

#include "compiler/Targets/Hopper/Lowering/Emitter.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::hopper {

/// `body` is given an address in shared memory.
static void emitDecoy(Emitter &e, function_ref<void(Int)> body) {
  Int address(e.b, pin(e.b, Value(e.sharedBase)).front());
  emitIf(e, address < 0, [&] { body(address); });
}

/// Moves `value`, and the arithmetic that only it needs, to just after `wait`.
static void postpone(Value value, Operation *wait) {
  Operation *op = value.getDefiningOp();
  if (!op || op->getBlock() != wait->getBlock() || !(isPure(op) || isa<LLVM::CallIntrinsicOp>(op)))
    return;
  op->moveAfter(wait);
  for (Value operand : op->getOperands())
    if (operand.hasOneUse())
      postpone(operand, wait);
}

static void storeAll(Emitter &e, ValueRange words, Int address) {
  for (auto [index, word] : llvm::enumerate(words))
    storeShared(e.b, word, address + 4 * index);
}

/// ptxas lifts nothing across a branch that holds a loop, and sinks nothing past one that uses it.
void finishHere(Emitter &e, ValueRange words) {
  emitDecoy(e, [&](Int address) {
    awaitPhase(e.b, address, e.constant(0));
    storeAll(e, words, address);
  });
}

/// The other elements go below the wait, or they would need registers beside the dot's own.
void giveHeadStart(Emitter &e, AwaitOp op, Operation *wait) {
  const int count = countOf(e.kernel, kHeadStartAttr);
  auto powers = dyn_cast<math::Exp2Op>(op->getPrevNode());
  if (count == 0 || !powers || op.getMma().getStage() == 0)
    return;

  OpBuilder::InsertionGuard guard(e.b);
  e.b.setInsertionPoint(wait);
  Registers elements = e.registers(powers);
  size_t ahead = std::min<size_t>(count, elements.size());
  llvm::copy(pin(e.b, ValueRange(elements).take_front(ahead)), elements.begin());
  e.define(powers, elements);
  finishHere(e, {});
  for (Value element : llvm::reverse(llvm::drop_begin(elements, ahead)))
    postpone(element, wait);
}

void keepLeftOperands(Emitter &e, Operation *control) {
  control->walk([&](MmaOp mma) {
    auto loop = mma->getParentOfType<LoopLikeOpInterface>();
    if (tile::isTile(mma.getLhs()) && mma.getLhs().getParentBlock() == control->getBlock() &&
        loop && control->isAncestor(loop))
      emitDecoy(e, [&](Int address) { storeAll(e, leftOperandOf(e, mma), address); });
  });
}

} // namespace kiln::hopper
