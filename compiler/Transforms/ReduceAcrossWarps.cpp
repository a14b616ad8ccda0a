#include "compiler/Transforms/Derivations.h"
#include "compiler/Transforms/Passes.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln {

#define GEN_PASS_DEF_REDUCEACROSSWARPS
#include "compiler/Transforms/Passes.h.inc"

namespace {

void gatherAcrossWarps(tile::ReduceOp reduce) {
  RankedTensorType source = reduce.getSource().getType();
  SmallVector<SpreadAttr> spreads{spreadOf(source, 0), spreadOf(source, 1)};
  SpreadAttr &folded = spreads[reduce.getAxis()];
  folded = folded.filter(std::mem_fn(&Digit::picksWarp));
  if (folded.getDigits().empty())
    return;

  ImplicitLocOpBuilder b(reduce.getLoc(), reduce);
  auto parts = FoldOp::create(b, laidOut(source.getElementType(), spreads), reduce.getCombiner(),
                              reduce.getSource(), reduce.getAxis());
  auto warps = static_cast<int>(parts.getType().getDimSize(reduce.getAxis()));
  folded = SpreadAttr::get(b.getContext(), Digit{.size = warps});
  reduce.getSourceMutable().assign(exchange(b, parts, laidOut(source.getElementType(), spreads)));
}

/// Warps take such a branch apart, and sharing needs them all.
WalkResult checkOutsideRowWise(ShareOp share) {
  for (Operation *outer = share; outer; outer = outer->getParentOp())
    if (isRowWise(outer))
      return emitError(share.getLoc(), "a row-wise branch cannot move values between rows and "
                                       "columns; do that before the branch");
  return WalkResult::advance();
}

struct ReduceAcrossWarps : impl::ReduceAcrossWarpsBase<ReduceAcrossWarps> {
  void runOnOperation() override {
    llvm::for_each(collect<tile::ReduceOp>(getOperation()), gatherAcrossWarps);
    if (getOperation().walk(checkOutsideRowWise).wasInterrupted())
      signalPassFailure();
  }
};

} // namespace
} // namespace kiln
