#include "compiler/Targets/Hopper/Lowering/Emitter.h"
#include "compiler/Targets/Hopper/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::hopper {

#define GEN_PASS_DEF_LOWERTOLANES
#include "compiler/Targets/Hopper/Passes.h.inc"

void Emitter::lowerOp(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case<ShareOp, ReadOp, BulkStoreOp, RingOp, FillOp, RelayOp, AcquireOp, ReleaseOp, MailboxOp,
            SendOp, ReceiveOp, RecallOp, ReplyOp, DrainOp, NextTicketOp, OwnRowsOp, BarrierOp,
            TakeTurnOp, PassTurnOp, MmaOp, AwaitOp>([&](auto typed) { lower(*this, typed); })
      .Case([&](tile::StoreOp store) {
        FreshThread thread(*this);
        lanes::lower(*this, store);
      })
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
