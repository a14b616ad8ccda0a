#include "compiler/Lockstep/Crews/Crews.h"
#include "compiler/Lockstep/Passes.h"
#include "compiler/Transforms/SharedLimit.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lockstep {

#define GEN_PASS_DEF_ALLOCATESHARED
#include "compiler/Lockstep/Passes.h.inc"

namespace {

constexpr int kComfortableKiB = 99;
constexpr int kDeepestRing = 2;

int slotsOf(Operation *op) {
  auto ring = dyn_cast<RingOp>(op);
  return ring ? static_cast<int>(ring.getDepth().value_or(1)) : 1;
}

int bytesFor(Operation *op) { return slotsOf(op) * bufferBytes(tileOf(op->getResult(0))); }

bool outlivesTickets(Operation *op) {
  auto isOutside = [](Operation *each) { return !each->getParentOfType<tile::TicketsOp>(); };
  return isa<RingOp>(op) ? llvm::any_of(op->getUsers(), isOutside)
                         : !isPassing(op) && isOutside(op);
}

/// Gives the bytes in all. Between tickets, the first word passes the next one on, so no tile that
/// is alive then may lie there.
int place(ArrayRef<Operation *> owners) {
  int offset = llvm::any_of(owners, outlivesTickets) ? kLineBytes : 0;
  for (Operation *op : owners)
    if (isPassing(op))
      offset = std::max(offset, bytesFor(op));
  for (Operation *op : owners) {
    op->setAttr("offset", Builder(op).getI32IntegerAttr(isPassing(op) ? 0 : offset));
    offset += isPassing(op) ? 0 : bytesFor(op);
  }
  return std::max(offset, kLineBytes);
}

struct AllocateShared : impl::AllocateSharedBase<AllocateShared> {
  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    const Target &target = Target::of(kernel);
    auto owners =
        llvm::filter_to_vector(collect<Operation *>(kernel), llvm::IsaPred<RingOp, ShareOp>);
    SmallVector<RingOp> open;
    for (auto fetch : collect<FetchOp>(kernel)) {
      auto ring = fetch.getRing().getDefiningOp<RingOp>();
      bool isLooped = isa<scf::ForOp>(fetch->getParentOp());
      if (isLooped && !ring.getDepth())
        open.push_back(ring);
      ring.setDepth(std::min(slotsOf(ring), isLooped ? kDeepestRing : 1));
    }
    for (RingOp ring : open) {
      ring.setDepth(kDeepestRing);
      if (place(owners) * tile::crewOf(kernel) > std::min(target.sharedKiB, kComfortableKiB) * 1024)
        ring.setDepth(1);
    }

    int bytes = place(owners);
    for (auto pool : collect<tile::PoolOp>(kernel))
      bytes = std::max(bytes, static_cast<int>(llvm::alignTo(poolBytes(pool), kLineBytes)));
    bytes = bytes * tile::crewOf(kernel) + (hasNoticeLine(kernel) ? kLineBytes : 0);
    kernel->setAttr(kSharedBytesAttr, Builder(kernel).getI32IntegerAttr(bytes));
    if (bytes <= target.sharedKiB * 1024)
      return;
    InFlightDiagnostic error = refuseShared(kernel, bytes, target);
    for (Operation *op : owners)
      noteBuffer(error, op, slotsOf(op), bytesFor(op) / slotsOf(op));
    signalPassFailure();
  }
};

} // namespace
} // namespace kiln::lockstep
