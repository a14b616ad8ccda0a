// Which threads run which role, and how workers wait for one another.

#include "compiler/Support/Walks.h"
#include "compiler/Targets/Hopper/Lowering/Emitter.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::hopper {
namespace {

// Named barriers. Number 0 is the whole block's.
constexpr int kWorkersBarrier = 1;
constexpr int kFirstTurnBarrier = 2;

/// A turn is a barrier between two warpgroups: one arrives, the next one waits.
void takeTurn(Emitter &e) {
  NVVM::BarrierOp::create(e.b, Type(), e.warpgroup() + kFirstTurnBarrier,
                          e.constant(int64_t{2} * kWarpgroupThreads), nullptr, Value());
}

void passTurn(Emitter &e) {
  Int next = e.warpgroup() + 1;
  NVVM::BarrierArriveOp::create(e.b, (next < e.warpgroups).select(next, 0) + kFirstTurnBarrier,
                                e.constant(int64_t{2} * kWarpgroupThreads));
}

void lowerWorkers(Emitter &e, RoleOp role) {
  const int warpsBefore = e.warpsBefore + (role.getLate() ? e.warpgroups * kWarpgroupWarps : 0);
  llvm::SaveAndRestore before(e.warpsBefore, warpsBefore);
  llvm::SaveAndRestore split(e.split, Split(e.kernel, role.getLate()));
  llvm::SaveAndRestore warpgroups(e.warpgroups, e.split.warpgroups());
  FreshThread thread(e);
  bool turns = holds<TakeTurnOp>(role);
  if (turns)
    emitIf(e, e.warpgroup().equals(e.warpgroups - 1), [&] { passTurn(e); });
  e.lowerBlock(*role.getBody());
  if (turns)
    emitIf(e, e.warpgroup().equals(0), [&] { takeTurn(e); });
  // Shared memory ends with the block, so TMA must have read it by then.
  if (holds<BulkStoreOp>(role))
    NVVM::CpAsyncBulkWaitGroupOp::create(e.b, 0, /*read=*/e.b.getUnitAttr());
}

void lowerProducer(Emitter &e, RoleOp role) {
  // A relay works out its addresses once, and not between its waits and its loads.
  llvm::SaveAndRestore lane(e.lane, holds<RelayOp>(role) ? freshLane(e.b) : e.lane);
  e.lowerBlock(*role.getBody());
  if (llvm::any_of(collect<FillOp>(role), isStreamedGather)) {
    e.b.getBlock()->walk(keepRolled); // A gather needs all of a producer's registers.
    awaitChunkLoads(e.b);
  }
}

void prefetchTensorMaps(Emitter &e) {
  for (const TensorMap &map : e.launch.tensorMaps)
    NVVM::PrefetchOp::create(e.b, nullptr, nullptr, e.arguments.addressOf(map.offset), Value(),
                             /*tensormap=*/true);
}

/// What comes before this runs beside the stream's previous kernel, and with `overlapOffset` the
/// rest may too.
void followPreviousKernel(Emitter &e) {
  e.launch.startsEarly = true;
  e.launch.overlapOffset = reserveArgument(e.launch, sizeof(uint32_t), sizeof(uint32_t));
  Int overlaps(e.b, e.arguments.scalar({.offset = e.launch.overlapOffset}, e.b.getI32Type()));
  emitIf(e, overlaps.equals(0), [&] { awaitPreviousKernel(e.b); });
  allowNextKernel(e.b);
}

/// Later work waits only for this kernel, so one block must not end before the previous one does.
void outlastPreviousKernel(Emitter &e, RoleOp role) {
  if (role == *e.kernel.getOps<RoleOp>().begin())
    emitIf(e, e.machine.block().equals(0), [&] { awaitPreviousKernel(e.b); });
}

} // namespace

void lowerRoles(Emitter &e, func::FuncOp kernel) {
  auto roles = kernel.getOps<RoleOp>();
  // The channels' barriers are initialised by now.
  NVVM::FenceMbarrierInitOp::create(e.b);
  auto start = NVVM::Barrier0Op::create(e.b);
  followPreviousKernel(e);

  const RegisterBudget budget(kernel);
  auto setRegisters = [&](int count) {
    using enum NVVM::SetMaxRegisterAction;
    if (count != budget.entry)
      NVVM::SetMaxRegisterOp::create(e.b, count, count < budget.entry ? decrease : increase);
  };
  auto producers = [&] {
    setRegisters(budget.producer);
    int warp = 0;
    Int own = freshWarp(e.b) - e.warpsBefore;
    for (RoleOp role : roles)
      if (!role.getWorkers())
        emitIf(e, own.equals(--warp), [&] {
          lowerProducer(e, role);
          outlastPreviousKernel(e, role);
        });
  };
  auto workersThatAre = [&](bool late) {
    return [&, late] {
      setRegisters(late ? budget.late : budget.worker);
      for (RoleOp role : roles)
        if (role.getWorkers() && role.getLate() == late) {
          lowerWorkers(e, role);
          outlastPreviousKernel(e, role);
        }
    };
  };
  auto workers = [&] {
    if (!kernel->hasAttr(kLateWarpgroupsAttr))
      return workersThatAre(false)();
    emitIf(e, e.warp < e.warpgroups * kWarpgroupWarps, workersThatAre(false), workersThatAre(true));
  };
  emitIf(e, e.warp < 0, producers, workers);

  OpBuilder::InsertionGuard guard(e.b);
  e.b.setInsertionPoint(start);
  emitIf(e, e.warp.equals(-1) & e.lane.equals(0), [&] { prefetchTensorMaps(e); });
}

void lower(Emitter &e, NextTicketOp op) {
  lanes::lower(e, op, [&](Value counter, Int isGiven) {
    return e.machine.uniform(e.machine.increment(counter, isGiven & freshLane(e.b).equals(0)));
  });
}

void lower(Emitter &e, OwnRowsOp op) {
  uint64_t each = llvm::alignTo(llvm::divideCeil(op.getRows(), e.split.down), kMmaRows);
  e.define(op.getFirst(), Value(e.partDown() * each));
  e.define(op.getLast(), Value(e.partDown() * each + (each - 1)));
}

void lower(Emitter &e, BarrierOp op) {
  if (op.getFence())
    fenceAsyncProxy(e.b);
  NVVM::BarrierOp::create(e.b, Type(), e.constant(kWorkersBarrier),
                          e.constant(e.warpgroups) * kWarpgroupThreads, nullptr, Value());
}

void lower(Emitter &e, TakeTurnOp) { takeTurn(e); }

void lower(Emitter &e, PassTurnOp) { passTurn(e); }

} // namespace kiln::hopper
