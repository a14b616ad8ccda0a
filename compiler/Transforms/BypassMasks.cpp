#include "compiler/Support/Walks.h"
#include "compiler/Transforms/Intervals.h"
#include "compiler/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kiln {

#define GEN_PASS_DEF_BYPASSMASKS
#include "compiler/Transforms/Passes.h.inc"

namespace {

/// The selects of `loop` that choose by `mask`, or by a broadcast of it.
void findSelects(Value mask, scf::ForOp loop, SetVector<arith::SelectOp> &selects) {
  for (OpOperand &use : mask.getUses()) {
    Operation *user = use.getOwner();
    if (isa<tile::ExpandOp, tile::BroadcastOp>(user))
      findSelects(user->getResult(0), loop, selects);
    else if (isa<arith::SelectOp>(user) && use.getOperandNumber() == 0 && loop->isAncestor(user))
      selects.insert(cast<arith::SelectOp>(user));
  }
}

/// What `mask` is made of by `Join`.
template <typename Join>
SmallVector<Value> termsOf(Value mask) {
  auto both = mask.getDefiningOp<Join>();
  if (!both)
    return {mask};
  SmallVector<Value> terms = termsOf<Join>(both.getLhs());
  llvm::append_range(terms, termsOf<Join>(both.getRhs()));
  return terms;
}

/// Repeats, where the builder stands, the loads and element-wise steps by which `loop` makes
/// `tile`.
Value recompute(OpBuilder &b, Value tile, scf::ForOp loop, IRMapping &copies) {
  Operation *op = tile.getDefiningOp();
  if (op && tile::isTile(tile) && loop->isAncestor(op) && !copies.contains(tile) &&
      (op->hasTrait<OpTrait::Elementwise>() ||
       isa<tile::SplatOp, tile::ExpandOp, tile::BroadcastOp, tile::LoadOp>(op))) {
    for (Value operand : op->getOperands())
      recompute(b, operand, loop, copies);
    b.clone(*op, copies);
  }
  return copies.lookupOrDefault(tile);
}

void bypass(arith::SelectOp select, scf::ForOp loop) {
  ImplicitLocOpBuilder b(select.getLoc(), select);
  Value tile = select.getTrueValue();
  for (Value part : termsOf<arith::AndIOp>(select.getCondition())) {
    auto keep = [&](OpBuilder &, Location) { scf::YieldOp::create(b, tile); };
    auto apply = [&](OpBuilder &, Location) {
      IRMapping copies;
      Value masked = arith::SelectOp::create(b, recompute(b, part, loop, copies), tile,
                                             select.getFalseValue());
      scf::YieldOp::create(b, masked);
    };
    if (Value whole = judgeMask(b, part).all; matchPattern(whole, m_Zero()))
      tile = arith::SelectOp::create(b, part, tile, select.getFalseValue());
    else
      tile = scf::IfOp::create(b, whole, keep, apply).getResult(0);
  }
  supplant(select, tile);
}

struct BypassMasks : impl::BypassMasksBase<BypassMasks> {
  void runOnOperation() override {
    for (auto skip : collect<tile::SkipUnlessOp>(getOperation())) {
      SetVector<arith::SelectOp> selects;
      findSelects(skip.getMask(), skip.getLoop(), selects);
      for (Value part : termsOf<arith::OrIOp>(skip.getMask()))
        findSelects(part, skip.getLoop(), selects);
      for (arith::SelectOp select : selects)
        bypass(select, skip.getLoop());
    }
  }
};

} // namespace
} // namespace kiln
