#include "compiler/Lockstep/Lowering/Emitter.h"
#include "compiler/Lockstep/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lockstep {

#define GEN_PASS_DEF_LOWERTOLANES
#include "compiler/Lockstep/Passes.h.inc"

static void lower(Emitter &e, BarrierOp) { e.machine.syncBlock(); }

/// Allocation leaves the first word of shared memory free between tickets, to pass the next one on.
static void lower(Emitter &e, NextTicketOp op) {
  if (!op.getPrevious())
    return e.define(op, Value(e.machine.block()));
  Int drawn = e.integer(op.getPrevious());
  if (e.launch.ticketCounterOffset >= 0) {
    Int isFirst = e.holdsFirstCopy({});
    drawn = e.machine.increment(e.arguments.ticketCounter(e.launch), isFirst);
    e.machine.syncBlock();
    emitIf(e, isFirst, [&] { storeShared(e.b, drawn, e.sharedBase); });
    e.machine.syncBlock();
    drawn = e.machine.uniform({e.b, loadShared(e.b, e.b.getI32Type(), e.sharedBase)});
  }
  e.define(op, Value(e.machine.blocks() + drawn));
}

Value Emitter::variable(Type type) {
  auto top = ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), &function.front());
  return LLVM::AllocaOp::create(
      top, LLVM::LLVMPointerType::get(b.getContext(), machine.privateSpace), type, Int(top, 1));
}

void Emitter::lowerOp(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case<tile::LoadOp, tile::StoreOp, ShareOp, ReadOp, RingOp, FillOp, LandOp, AcquireOp,
            NextTicketOp, BarrierOp, MmaOp, AwaitOp>([&](auto typed) { lower(*this, typed); })
      .Default([&](Operation *) { lanes::Emitter::lowerOp(op); });
}

namespace {

struct LowerToLanes : impl::LowerToLanesBase<LowerToLanes> {
  void runOnOperation() override {
    for (auto kernel : collect<func::FuncOp>(getOperation())) {
      ImplicitLocOpBuilder b(kernel.getLoc(), kernel);
      std::unique_ptr<Machine> machine = Hardware::of(kernel).machine(b);
      std::unique_ptr<Emitter> e = Hardware::of(kernel).emitter(*machine, kernel);
      e->launch.sharesMultiprocessor = true;
      e->lowerBlock(kernel.front());
      e->finish();
    }
  }
};

} // namespace
} // namespace kiln::lockstep
