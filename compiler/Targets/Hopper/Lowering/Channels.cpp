// Rings and mailboxes, on mbarriers.

#include "compiler/Targets/Hopper/Lowering/Emitter.h"
#include "compiler/Transforms/Tickets.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::hopper {
namespace {

/// Each slot of a channel has a "full" and an "empty" barrier, which flip once a lap. Every thread
/// keeps its own cursor, which counts through two laps, so that it gives both slot and parity:
///
///     depth 3    cursor  0 1 2 3 4 5 0
///                slot    0 1 2 0 1 2 0
///                parity  0 0 0 1 1 1 0
///
/// Readers wait for "full" with that parity. The writer waits for "empty" with the other one, which
/// a new barrier passes, so that the first lap never blocks. A mailbox is a channel of depth one,
/// which may keep each lap's message in a place of its own.
class Channel {
public:
  struct Slot {
    Int data, full, empty, parity;
  };

  /// Goes by the cursor of `leader`, if one is given.
  Channel(Emitter &e, RingOp ring, Value leader = {})
      : e(e), handle(leader ? leader : ring), depth(static_cast<int>(ring.getDepthAttr().getInt())),
        slotBytes(SharedFormat(tileOf(ring)).bytes()), data(e.sharedAddress(ring.getOffsetAttr())),
        barriers(e.sharedAddress(ring.getBarriersAttr())) {}

  Channel(Emitter &e, MailboxOp mailbox)
      : e(e), handle(mailbox), lapBytes((messagesIn(mailbox) - 1) *
                                        static_cast<int>(mailbox.getLength()) * kMailboxCellBytes),
        data(e.sharedAddress(mailbox.getOffsetAttr()) + 2 * kBarrierBytes),
        barriers(e.sharedAddress(mailbox.getOffsetAttr())) {}

  void initialize(int writers, int readers) {
    Value cursor = LLVM::AllocaOp::create(e.b, LLVM::LLVMPointerType::get(e.b.getContext()),
                                          e.b.getI32Type(), e.constant(1));
    LLVM::StoreOp::create(e.b, e.constant(0), cursor);
    e.define(handle, cursor);
    Int first = e.warp.equals(0) & e.lane.equals(0);
    for (int index = 0; index < 2 * depth; ++index)
      NVVM::MBarrierInitOp::create(e.b, sharedPointer(e.b, barriers + index * kBarrierBytes),
                                   e.constant(index < depth ? writers : readers), first);
  }

  Slot awaitFull() {
    Slot slot = current();
    awaitPhase(e.b, slot.full, slot.parity);
    return slot;
  }

  Slot awaitEmpty() {
    Slot slot = current();
    awaitPhase(e.b, slot.empty, slot.parity ^ 1);
    return slot;
  }

  Slot current() const {
    Int at = cursor(), index = at % depth, full = barriers + index * kBarrierBytes;
    return {data + index * slotBytes + at / depth * lapBytes, full, full + depth * kBarrierBytes,
            at / depth};
  }

  Int lastMessage() const { return data + (cursor() ^ 1) * lapBytes; }

  void advance() {
    LLVM::StoreOp::create(e.b, (cursor() + 1) % (2 * depth), e.registers(handle).front());
  }

private:
  Int cursor() const {
    return {e.b, LLVM::LoadOp::create(e.b, e.b.getI32Type(), e.registers(handle).front())};
  }

  Emitter &e;
  Value handle;
  int depth = 1, slotBytes = 0, lapBytes = 0;
  Int data, barriers;
};

/// Readers leave a slot warp by warp. If one thread spoke for a whole warpgroup, the writer could
/// lap a warp that had yet to see the slot fill.
template <typename... Ops>
int warpsThatRun(const Emitter &e, Operation *channel) {
  DenseSet<RoleOp> roles;
  for (Operation *user : llvm::make_filter_range(channel->getUsers(), llvm::IsaPred<Ops...>))
    roles.insert(user->getParentOfType<RoleOp>());
  return llvm::sum_of(llvm::map_range(roles, [&](RoleOp role) {
    return role.getWorkers() ? Split(e.kernel, role.getLate()).warpgroups() * kWarpgroupWarps : 1;
  }));
}

/// The acquires that keep step with `op`, itself included. They share a cursor, to save registers.
SmallVector<AcquireOp> inStepWith(AcquireOp op) {
  auto depthIfSole = [](AcquireOp acquire) {
    auto ring = acquire.getRing().getDefiningOp<RingOp>();
    auto role = acquire->getParentOfType<RoleOp>();
    bool isSole = llvm::count_if(ring->getUsers(), [&](Operation *user) {
                    return isa<AcquireOp>(user) && role->isAncestor(user);
                  }) == 1;
    return isSole ? ring.getDepthAttr() : nullptr;
  };
  return llvm::filter_to_vector(op->getBlock()->getOps<AcquireOp>(), [&](AcquireOp other) {
    return other == op || (depthIfSole(op) && depthIfSole(op) == depthIfSole(other));
  });
}

/// A ticket's fill of a lone slot waits until the last ticket is done with it. Its data can come as
/// far as the L2 cache meanwhile, and so can those of the fills right after it.
void prefetchFrom(Emitter &e, FillOp first) {
  if (first->getParentOfType<scf::ForOp>() || isa_and_present<FillOp>(first->getPrevNode()))
    return;
  for (FillOp fill = first; fill; fill = dyn_cast_if_present<FillOp>(fill->getNextNode()))
    if (fill.getRing().getDefiningOp<RingOp>().getDepth() == 1)
      prefetch(e, fill);
}

/// Every warp writes them all.
void writeOnes(Emitter &e, RingOp ring) {
  SharedFormat slot(tileOf(ring));
  int first = SharedFormat(filledTileOf(ring)).rows * slot.panelRowBytes;
  APFloat one(cast<FloatType>(tileOf(ring).getElementType()).getFloatSemantics(), 1);
  Int ones = e.constant(APInt::getSplat(32, one.bitcastToAPInt()).getSExtValue());
  Int address = e.sharedAddress(ring.getOffsetAttr()) + e.lane * 4;
  int64_t bytes = ring.getDepthAttr().getInt() * slot.bytes();
  for (int64_t panel = 0; panel < bytes; panel += slot.panelBytes())
    for (int offset = first; offset < slot.panelBytes(); offset += 4 * kWarpThreads)
      storeShared(e.b, ones, address + (panel + offset));
  fenceAsyncProxy(e.b);
}

} // namespace

//===- Rings --------------------------------------------------------------------------------===//

void lower(Emitter &e, RingOp op) {
  Channel(e, op).initialize(op.getStaging() ? kRelayParts : std::max(warpsThatRun<PutOp>(e, op), 1),
                            isStaging(op) ? kRelayParts : warpsThatRun<AcquireOp, PourOp>(e, op));
  if (op.getOnes() > 0)
    writeOnes(e, op);
}

void lower(Emitter &e, FillOp op) {
  Channel ring(e, op.getRing().getDefiningOp<RingOp>());
  prefetchFrom(e, op);
  Channel::Slot slot = ring.current();
  fillSlot(e, op, slot.data, slot.full, [&] { ring.awaitEmpty(); });
  ring.advance();
}

void lower(Emitter &e, PutOp op) {
  Channel ring(e, op.getRing().getDefiningOp<RingOp>());
  Channel::Slot slot = ring.awaitEmpty();
  storeTile(e, op.getSource(), slot.data);
  if (op.getSource().getType().getRank() == 2)
    fenceAsyncProxy(e.b);
  arrive(e.b, slot.full);
  ring.advance();
}

void lower(Emitter &e, PourOp op) {
  Channel ring(e, op.getRing().getDefiningOp<RingOp>());
  const Counter counter(e, tile::Access::ofCounter(op));
  const Int counts = counter.isInside() & e.lane.equals(0);
  emitIf(e, counts, [&] { counter.waitFor(e.integer(op.getPlace())); });
  e.machine.syncWarp();
  Channel::Slot slot = ring.awaitFull();
  auto release = [&] { arrive(e.b, slot.empty); };
  emitIf(e, counter.isInside(), [&] { pourSlot(e, op, slot.data, release); }, release);
  e.machine.syncWarp();
  emitIf(e, counts, [&] { counter.add({e.b, 1, 64}); });
  ring.advance();
}

void lower(Emitter &e, RelayOp op) {
  auto target = op.getRing().getDefiningOp<RingOp>();
  Channel staging(e, target.getStaging().getDefiningOp<RingOp>()), ring(e, target);
  Channel::Slot from = staging.awaitFull(), to = ring.awaitEmpty();
  relayTile(e, target, from.data, to.data, static_cast<int>(op.getPart()));
  arrive(e.b, to.full);
  arrive(e.b, from.empty);
  staging.advance();
  ring.advance();
}

void lower(Emitter &e, AcquireOp op) {
  SmallVector<AcquireOp> group = inStepWith(op);
  Channel ring(e, op.getRing().getDefiningOp<RingOp>(), group.front().getRing());
  Channel::Slot slot = ring.awaitFull();
  if (llvm::any_of(op.getRing().getUsers(), isStreamedGather))
    fenceAsyncProxy(e.b);
  e.define(op, {slot.data, slot.empty});
  if (op == group.back())
    ring.advance();
}

/// The whole warp is done with the slot: it has waited for wgmma, and a `read` ends in a barrier.
void lower(Emitter &e, ReleaseOp op) {
  arriveByOneLane(e.b, Int(e.b, e.registers(op.getSlot()).back()));
}

//===- Mailboxes ----------------------------------------------------------------------------===//

void lower(Emitter &e, MailboxOp op) {
  Channel(e, op).initialize(1, warpsThatRun<ReceiveOp>(e, op));
}

void lower(Emitter &e, SendOp op) {
  Channel mailbox(e, op.getMailbox().getDefiningOp<MailboxOp>());
  Channel::Slot slot = mailbox.current();
  for (auto [index, scalar] : llvm::enumerate(op.getMessage()))
    storeShared(e.b, e.registers(scalar).front(), slot.data + index * kMailboxCellBytes);
  arrive(e.b, slot.full);
  mailbox.advance();
}

static void readMessage(Emitter &e, ValueRange message, Int address) {
  for (auto [index, scalar] : llvm::enumerate(message)) {
    if (scalar.use_empty())
      continue;
    Type type = scalar.getType();
    Value value = loadShared(e.b, type, address + index * kMailboxCellBytes);
    bool steers = type.isInteger(1) || type.isInteger(32);
    e.define(scalar, steers ? Value(e.machine.uniform(Int(e.b, value))) : value);
  }
}

void lower(Emitter &e, ReceiveOp op) {
  Channel mailbox(e, op.getMailbox().getDefiningOp<MailboxOp>());
  Channel::Slot slot = mailbox.awaitFull();
  readMessage(e, op.getMessage(), slot.data);
  arrive(e.b, slot.empty);
  mailbox.advance();
}

void lower(Emitter &e, RecallOp op) {
  Channel mailbox(e, op.getMailbox().getDefiningOp<MailboxOp>());
  readMessage(e, op.getMessage(), mailbox.lastMessage());
}

void lower(Emitter &e, ReplyOp op) {
  Channel replies(e, op.getMailbox().getDefiningOp<MailboxOp>());
  Channel::Slot slot = replies.current();
  Int received = Channel(e, op.getTo().getDefiningOp<MailboxOp>()).current().parity;
  emitIf(e, !slot.parity.equals(received), [&] {
    arrive(e.b, slot.full);
    replies.advance();
  });
}

void lower(Emitter &e, DrainOp op) {
  Channel(e, op.getMailbox().getDefiningOp<MailboxOp>()).awaitEmpty();
}

} // namespace kiln::hopper
