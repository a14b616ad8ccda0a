#include "compiler/Transforms/Passes.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln {

#define GEN_PASS_DEF_PLACEBARRIERS
#include "compiler/Transforms/Passes.h.inc"

namespace {

struct PlaceBarriers : impl::PlaceBarriersBase<PlaceBarriers> {
  void runOnOperation() override {
    for (auto share : collect<ShareOp>(getOperation())) {
      ImplicitLocOpBuilder b(share.getLoc(), share);
      BarrierOp::create(b, /*fence=*/false); // Others may still be reading the buffer's last tile.
      b.setInsertionPointAfter(share);
      BarrierOp::create(b, /*fence=*/!isPassing(share));
    }
  }
};

} // namespace
} // namespace kiln
