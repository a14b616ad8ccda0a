#include "compiler/Targets/Hopper/Hardware.h"
#include "compiler/Targets/Hopper/Passes.h"

using namespace mlir;

namespace kiln::hopper {

#define GEN_PASS_DEF_USEBULKSTORES
#include "compiler/Targets/Hopper/Passes.h.inc"

namespace {

struct UseBulkStores : impl::UseBulkStoresBase<UseBulkStores> {
  void runOnOperation() override {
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
