#include "compiler/Transforms/Passes.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln {

#define GEN_PASS_DEF_PASSHIDDENSTEPS
#include "compiler/Transforms/Passes.h.inc"

namespace {

/// Whether warpgroups meet in `loop` only at its own fetches and dots, which every step has alike.
bool runsApart(scf::ForOp loop) {
  auto isDirect = [&](Operation *op) { return op->getParentOp() == loop; };
  return !loop->getParentOfType<func::FuncOp>()->hasAttr(kSplitColumnsAttr) &&
         !holds<ShareOp, PutOp, BulkStoreOp, tile::StoreOp>(loop) && holds<MmaOp>(loop) &&
         holds<FetchOp>(loop) && llvm::all_of(collect<MmaOp>(loop), isDirect) &&
         llvm::all_of(collect<FetchOp>(loop), isDirect);
}

void passBy(scf::ForOp loop, OwnStartOp start) {
  if (!runsApart(loop))
    return loop.setLowerBound(start.getCommon());

  ImplicitLocOpBuilder b(start.getLoc(), loop);
  auto passing = scf::ForOp::create(b, start.getCommon(), start.getOwn(), loop.getStep());
  passing->setAttr(kPassingAttr, b.getUnitAttr());
  b.setInsertionPointToStart(passing.getBody());
  for (FetchOp fetch : loop.getOps<FetchOp>())
    AcquireOp::create(b, fetch.getType(), fetch.getRing());
}

struct PassHiddenSteps : impl::PassHiddenStepsBase<PassHiddenSteps> {
  void runOnOperation() override {
    for (auto loop : collect<scf::ForOp>(getOperation()))
      if (auto start = loop.getLowerBound().getDefiningOp<OwnStartOp>())
        passBy(loop, start);
  }
};

} // namespace
} // namespace kiln
