#include "compiler/Targets/Hopper/Lowering/Emitter.h"
#include "compiler/Targets/Hopper/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::hopper {

#define GEN_PASS_DEF_LOWERTOLANES
#include "compiler/Targets/Hopper/Passes.h.inc"

/// Threads hold a row's elements in pairs.
static void lower(Emitter &e, tile::StoreOp op) {
  FreshThread thread(e);
  auto tile = dyn_cast<RankedTensorType>(op.getValue().getType());
  if (!tile || op.getCombiner() || !hasPlainRows(tile, tile::Access::of(op)) ||
      op.getView().getType().getStrided() || tile.getDimSize(1) % 2 != 0 ||
      !llvm::is_contained({16U, 32U}, tile.getElementTypeBitWidth()))
    return lanes::lower(e, op);
  lanes::lower(e, op, Runs{2});
  e.machine.syncWarp();
}

/// A tile that is to be concatenated may wait long for the others. It would be rounded only then,
/// and held in f32 meanwhile.
static void lower(Emitter &e, arith::TruncFOp op) {
  lowerElementwise(e, op);
  if (llvm::none_of(op->getUsers(), llvm::IsaPred<tile::WindowOp>))
    return;
  if (Registers words = flatten(e, op.getResult()); words.front().getType().isInteger(32))
    finishHere(e, words);
}

void Emitter::lowerOp(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case<tile::StoreOp, arith::TruncFOp, ShareOp, ReadOp, PeekOp, BulkStoreOp, RingOp, FillOp,
            PutOp, PourOp, RelayOp, AcquireOp, ReleaseOp, MailboxOp, SendOp, ReceiveOp, RecallOp,
            ReplyOp, DrainOp, NextTicketOp, OwnRowsOp, BarrierOp, TakeTurnOp, PassTurnOp, MmaOp,
            AwaitOp>([&](auto typed) { lower(*this, typed); })
      .Case<scf::ForOp, scf::WhileOp, scf::IfOp>([&](auto control) {
        lanes::lower(*this, control);
        keepLeftOperands(*this, control);
      })
      .Case([](RoleOp) { /* `lowerRoles` takes them together. */ })
      .Default([&](Operation *) { lanes::Emitter::lowerOp(op); });
}

namespace {

struct LowerToLanes : impl::LowerToLanesBase<LowerToLanes> {
  void runOnOperation() override {
    for (auto kernel : collect<func::FuncOp>(getOperation())) {
      ImplicitLocOpBuilder b(kernel.getLoc(), kernel);
      PtxMachine machine(b);
      Emitter e(machine, kernel);
      e.lowerBlock(kernel.front());
      lowerRoles(e, kernel);
      e.finish();
    }
  }
};

} // namespace
} // namespace kiln::hopper
