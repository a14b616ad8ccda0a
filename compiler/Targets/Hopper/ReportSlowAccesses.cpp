#include "compiler/Targets/Hopper/Hardware.h"
#include "compiler/Targets/Hopper/Passes.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::hopper {

#define GEN_PASS_DEF_REPORTSLOWACCESSES
#include "compiler/Targets/Hopper/Passes.h.inc"

/// Why `canBulkCopy` does not hold, or else why workers move the tile themselves.
static StringRef reasonFor(RankedTensorType tile, const tile::Access &access) {
  const int last = static_cast<int>(access.indices.size()) - 1;
  if (access.type().getStrided())
    return "its view is strided";
  if (!llvm::is_contained(access.axes, last))
    return "its rows do not lie along the view's last axis";
  if (!access.boundsOf(last).empty())
    return "the view's last axis is sliced";
  if (!hasPlainRows(tile, access))
    return "it is rounded on its way to a dot";
  if (!hasAlignedRows(tile, access))
    return "its first column is not known to lie at a multiple of 16 bytes";
  if (!canBulkCopy(tile, access))
    return "it has more than 256 rows, or they are not a multiple of 32 bytes long";
  if (tile.getElementTypeBitWidth() != 16 && !tile::isFp8(tile))
    return "only elements of 16 bits or of fp8 move in bulk";
  return "it needs a multiple of 64 rows for each warpgroup, and 32 for picked rows";
}

static void report(Operation *op, StringRef what, Type type, const tile::Access &access) {
  auto tile = dyn_cast<RankedTensorType>(type);
  if (tile && tile.getRank() == 2 && !llvm::is_contained(tile.getShape(), 1))
    emitRemark(op->getLoc(), "this ")
        << what << " goes element by element: " << reasonFor(tile, access);
}

namespace {

struct ReportSlowAccesses : impl::ReportSlowAccessesBase<ReportSlowAccesses> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      if (auto load = dyn_cast<tile::LoadOp>(op))
        report(op, "load", load.getType(), tile::Access::of(load));
      else if (auto store = dyn_cast<tile::StoreOp>(op))
        report(op, "store", store.getValue().getType(), tile::Access::of(store));
      else if (auto fetch = dyn_cast<FetchOp>(op); fetch && !fetch.getBulk())
        report(op, "load", tileOf(fetch.getRing()), tile::Access::of(fetch));
      else if (auto pour = dyn_cast<PourOp>(op); pour && !pour.getBulk())
        report(op, "store", tileOf(pour.getRing()), tile::Access::of(pour));
    });
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace kiln::hopper
