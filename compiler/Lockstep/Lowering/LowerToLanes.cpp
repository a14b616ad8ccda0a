#include "compiler/Lockstep/Crews/Crews.h"
#include "compiler/Lockstep/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lockstep {

#define GEN_PASS_DEF_LOWERTOLANES
#include "compiler/Lockstep/Passes.h.inc"

static void lower(Emitter &e, BarrierOp) {
  e.crew > 1 ? e.machine.syncWarp() : e.machine.syncBlock();
}

static void lower(Emitter &e, tile::MemberOp op) { e.define(op, Value(e.member)); }

static Int isFirstThread(Emitter &e) { return e.holdsFirstCopy({}) & e.member.equals(0); }

/// Once all threads are here, the first one finds a word and tells the others.
static Int askFirstThread(Emitter &e, function_ref<Int()> find) {
  Int notice = e.blockShared + (hasNoticeLine(e.kernel) ? e.noticeOffset() : 0);
  e.machine.syncBlock();
  emitIf(e, isFirstThread(e), [&] { storeShared(e.b, find(), notice); });
  e.machine.syncBlock();
  return e.machine.uniform({e.b, loadShared(e.b, e.b.getI32Type(), notice)});
}

static void lower(Emitter &e, NextTicketOp op) {
  lanes::lower(e, op, [&](Value counter, Int isGiven) {
    Int drawn = e.machine.increment(counter, isGiven & isFirstThread(e));
    return askFirstThread(e, [&] { return drawn; });
  });
}

static void lower(Emitter &e, tile::ArriveOp op) {
  const Counter counter(e, tile::Access::of(op));
  auto arrive = [&]() -> Registers {
    return {counter.arrive(e.integer(op.getCount())).select(e.constant(1), 0)};
  };
  Int answer = askFirstThread(e, [&] {
    return Int(e.b, emitChoice(e, counter.isInside(), arrive,
                               [&] { return Registers{e.constant(0)}; })[0]);
  });
  e.define(op, Value(answer.equals(1)));
}

static void lower(Emitter &e, tile::AddInOrderOp op) {
  const Counter counter(e, tile::Access::ofCounter(op));
  const SmallVector<SpreadAttr> spreads = spreadsOf(op.getValue());
  const Int place = e.integer(op.getPlace()), counts = counter.isInside() & isFirstThread(e);
  const Int writes = counter.isInside() & e.holdsFirstCopy(spreads);
  emitIf(e, counts, [&] { counter.waitFor(place); });
  e.machine.syncBlock();
  for (auto [element, to] :
       llvm::zip_equal(e.registers(op.getValue()), locate(e, tile::Access::of(op), spreads)))
    addOrStore(e, element, {to.address, to.inside & writes}, place.equals(0));
  e.machine.syncBlock();
  emitIf(e, counts, [&] { counter.add({e.b, 1, 64}); });
}

Emitter::Emitter(Machine &machine, func::FuncOp kernel)
    : lanes::Emitter(machine, kernel, 0), hardware(Hardware::of(kernel)),
      member(crew > 1 ? machine.uniform(machine.thread() / machine.lanes) : constant(0)),
      blockShared(sharedBase) {
  sharedBase = blockShared + member * memberBytes();
}

Value Emitter::variable(Type type) {
  auto top = ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), &function.front());
  return LLVM::AllocaOp::create(
      top, LLVM::LLVMPointerType::get(b.getContext(), machine.privateSpace), type, Int(top, 1));
}

void Emitter::lowerOp(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case<tile::LoadOp, tile::StoreOp, ShareOp, ReadOp, RingOp, FillOp, LandOp, AcquireOp,
            NextTicketOp, BarrierOp, MmaOp, AwaitOp, tile::ArriveOp, tile::AddInOrderOp,
            tile::MemberOp, tile::PoolOp, tile::DotOp, tile::TransposeOp, arith::FloorDivSIOp,
            arith::CeilDivSIOp>([&](auto typed) { lower(*this, typed); })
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
      lowerByAlignment(*e);
      e->finish();
    }
  }
};

} // namespace
} // namespace kiln::lockstep
