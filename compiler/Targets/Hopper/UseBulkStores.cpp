#include "compiler/Targets/Hopper/Hardware.h"
#include "compiler/Targets/Hopper/Passes.h"

using namespace mlir;

namespace kiln::hopper {

#define GEN_PASS_DEF_USEBULKSTORES
#include "compiler/Targets/Hopper/Passes.h.inc"

namespace {

/// Workers only put the tile in a ring, so that they never wait for another ticket's.
void pourThroughRing(tile::AddInOrderOp add, func::FuncOp kernel) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(add.getLoc(), &kernel.front());
  RankedTensorType tile = add.getValue().getType();
  Value ring = pipe::RingOp::create(b, tile, pipe::scheduledDepth(add));
  b.setInsertionPoint(add);
  pipe::PutOp::create(b, ring, add.getValue());
  auto access = tile::Access::of(add);
  access.create<pipe::PourOp>(b, ring, canBulkCopy(tile, access), add.getPlace(), add.getCounters(),
                              add.getCounter());
  add.erase();
}

struct UseBulkStores : impl::UseBulkStoresBase<UseBulkStores> {
  void runOnOperation() override {
    for (auto add : collect<tile::AddInOrderOp>(getOperation()))
      pourThroughRing(add, getOperation());
    Split split(getOperation());
    if (split.across > 1 || getOperation()->hasAttr(kLateWarpgroupsAttr)) // Warps stage whole rows.
      return;
    for (auto store : collect<tile::StoreOp>(getOperation())) {
      auto tile = dyn_cast<RankedTensorType>(store.getValue().getType());
      if (!tile || !isWholeOperands(tile, split) || !canBulkCopy(tile, tile::Access::of(store)))
        continue;
      ImplicitLocOpBuilder b(store.getLoc(), store);
      tile::Access::of(store).create<pipe::BulkStoreOp>(b, store.getValue(), nullptr, nullptr);
      store.erase();
    }
  }
};

} // namespace
} // namespace kiln::hopper
