#include "compiler/Support/Walks.h"
#include "compiler/Transforms/Divisors.h"
#include "compiler/Transforms/Passes.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kiln {

#define GEN_PASS_DEF_FACTORBITMASKS
#include "compiler/Transforms/Passes.h.inc"

namespace {

void factor(arith::AndIOp op) {
  auto expand = op.getLhs().getDefiningOp<tile::ExpandOp>();
  auto sum = (expand ? expand.getSource() : op.getLhs()).getDefiningOp<arith::AddIOp>();
  APInt mask;
  if (!sum || !matchPattern(op.getRhs(), m_ConstantInt(&mask)))
    return;
  auto start = sum.getLhs().getDefiningOp<tile::SplatOp>();
  if (!start || !sum.getRhs().getDefiningOp<tile::ArangeOp>())
    return;
  // From this bit up, the mask keeps either every bit or none.
  int64_t reach = int64_t{1} << (mask.getSignificantBits() - 1);
  if (knownDivisor(start.getSource(), reach) != reach)
    return;

  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value bits = arith::ConstantOp::create(b, DenseElementsAttr::get(start.getType(), mask));
  Value result = arith::AndIOp::create(b, sum.getRhs(), bits);
  if (mask.isNegative())
    result = arith::AddIOp::create(b, start, result);
  if (expand)
    result = tile::ExpandOp::create(b, expand.getType(), result, expand.getAxis());
  supplant(op, result);
}

struct FactorBitMasks : impl::FactorBitMasksBase<FactorBitMasks> {
  void runOnOperation() override { llvm::for_each(collect<arith::AndIOp>(getOperation()), factor); }
};

} // namespace
} // namespace kiln
