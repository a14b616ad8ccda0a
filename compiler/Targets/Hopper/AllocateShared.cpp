#include "compiler/Targets/Hopper/Hardware.h"
#include "compiler/Targets/Hopper/Passes.h"

#include "compiler/Transforms/SharedLimit.h"
#include "compiler/Transforms/Tickets.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::hopper {

#define GEN_PASS_DEF_ALLOCATESHARED
#include "compiler/Targets/Hopper/Passes.h.inc"

namespace {

constexpr int kVectorAlignment = 16;
constexpr int kDeepestRing = 4;
constexpr int kChannelBytes = 2 * kBarrierBytes; ///< "Full" and "empty", for each slot.

/// A buffer of `units` equal parts, which may grow to `most`.
struct Claim {
  Operation *owner;
  int unitBytes, units, most;

  /// TMA and wgmma never touch a vector's ring, so it need not start where a swizzle does.
  bool isVector() const { return isa<RingOp>(owner) && tileOf(owner->getResult(0)).getRank() == 1; }

  int bytes() const {
    int alignment = isVector() ? kVectorAlignment : kSharedAlignment;
    return static_cast<int>(llvm::alignTo(int64_t{unitBytes} * units, alignment));
  }
};

Claim claimOf(RingOp ring) {
  int bytes = SharedFormat(tileOf(ring)).bytes();
  if (std::optional<uint32_t> depth = ring.getDepth())
    return {ring, bytes, static_cast<int>(*depth), static_cast<int>(*depth)};
  bool looped = llvm::any_of(ring->getUsers(),
                             [](Operation *user) { return user->getParentOfType<scf::ForOp>(); });
  return {ring, bytes, 1, looped ? kDeepestRing : 2};
}

Claim claimOf(BulkStoreOp store, int warpgroups) {
  SharedFormat format(store.getValue().getType());
  return {store, warpgroups * kMmaRows * format.panelRowBytes, 0,
          format.columns / format.panelColumns()};
}

Claim claimOf(ShareOp share) { return {share, SharedFormat(tileOf(share)).bytes(), 1, 1}; }

int bytesOfMailbox(MailboxOp mailbox) {
  return kChannelBytes +
         messagesIn(mailbox) * static_cast<int>(mailbox.getLength()) * kMailboxCellBytes;
}

class Allocator {
public:
  explicit Allocator(func::FuncOp kernel) : kernel(kernel) {
    SmallVector<Claim> vectors; // They go last, where they push no tile off its alignment.
    kernel.walk([&](RingOp ring) {
      Claim claim = claimOf(ring);
      (claim.isVector() ? vectors : claims).push_back(claim);
    });
    kernel.walk([&](BulkStoreOp store) { claims.push_back(claimOf(store, warpgroupsOf(kernel))); });
    kernel.walk(
        [&](ShareOp share) { (isPassing(share) ? passing : claims).push_back(claimOf(share)); });
    if (!passing.empty())
      claims.push_back(*llvm::max_element(
          passing, [](const Claim &a, const Claim &b) { return a.bytes() < b.bytes(); }));
    claims.append(vectors);
  }

  LogicalResult run() {
    if (fits()) {
      grow([](Operation *op) { return isa<RingOp>(op) && !isStaging(op); }, 2);
      grow(llvm::IsaPred<BulkStoreOp>, 1);
      grow(llvm::IsaPred<RingOp>, kDeepestRing);
      grow(llvm::IsaPred<BulkStoreOp>, kMmaMaxColumns);
    }
    int bytes = placeControl(placeBuffers());
    if (bytes > sharedLimit)
      return reportOverflow(bytes);
    kernel->setAttr(kSharedBytesAttr, Builder(kernel).getI32IntegerAttr(bytes));
    for (const Claim &claim : claims)
      if (claim.units == 0)
        storeDirectly(cast<BulkStoreOp>(claim.owner));
    return success();
  }

private:
  bool fits() const {
    int buffers = 0,
        control = llvm::sum_of(llvm::map_range(collect<MailboxOp>(kernel), bytesOfMailbox));
    for (const Claim &claim : claims) {
      buffers += claim.bytes();
      control += isa<RingOp>(claim.owner) ? claim.units * kChannelBytes : 0;
    }
    return buffers + control <= sharedLimit;
  }

  /// Grows the claims of one kind evenly, to `limit` units at most.
  void grow(function_ref<bool(Operation *)> isOfKind, int limit) {
    for (int units = 1; units <= limit; ++units)
      for (Claim &claim : claims)
        if (isOfKind(claim.owner) && claim.units + 1 == units && units <= claim.most) {
          ++claim.units;
          claim.units -= !fits();
        }
  }

  int placeBuffers() {
    int offset = 0;
    for (const Claim &claim : claims) {
      TypeSwitch<Operation *>(claim.owner)
          .Case([&](RingOp ring) {
            ring.setOffset(offset);
            ring.setDepth(claim.units);
          })
          .Case([&](BulkStoreOp store) {
            store.setOffset(offset);
            store.setColumns(claim.units * SharedFormat(store.getValue().getType()).panelColumns());
          })
          .Case([&](ShareOp share) {
            share.setOffset(offset);
            for (const Claim &other : isPassing(share) ? ArrayRef(passing) : ArrayRef<Claim>())
              cast<ShareOp>(other.owner).setOffset(offset);
          });
      offset += claim.bytes();
    }
    return offset;
  }

  int placeControl(int offset) {
    kernel.walk([&](RingOp ring) {
      ring.setBarriers(offset);
      offset += static_cast<int>(ring.getDepthAttr().getInt()) * kChannelBytes;
    });
    kernel.walk([&](MailboxOp mailbox) {
      mailbox.setOffset(offset);
      offset += bytesOfMailbox(mailbox);
    });
    return offset;
  }

  static void storeDirectly(BulkStoreOp store) {
    ImplicitLocOpBuilder b(store.getLoc(), store);
    tile::Access::of(store).create<tile::StoreOp>(b, store.getValue(), /*combiner=*/nullptr);
    store.erase();
  }

  LogicalResult reportOverflow(int bytes) const {
    InFlightDiagnostic error = refuseShared(kernel, bytes, target);
    if (residentsOf(kernel) > 1)
      error.attachNote() << "each of " << residentsOf(kernel) << " residents has "
                         << sharedLimit / 1024 << " KiB";
    for (const Claim &claim : claims)
      if (claim.units > 0)
        noteBuffer(error, claim.owner, claim.units, claim.unitBytes);
    return error;
  }

  func::FuncOp kernel;
  const Target &target = *Target::named("sm_90a");
  /// The driver keeps 1 KiB for each block.
  const int sharedLimit = ((target.sharedKiB + 1) / residentsOf(kernel) - 1) * 1024;
  SmallVector<Claim> claims, passing;
};

struct AllocateShared : impl::AllocateSharedBase<AllocateShared> {
  void runOnOperation() override {
    if (failed(Allocator(getOperation()).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace kiln::hopper
