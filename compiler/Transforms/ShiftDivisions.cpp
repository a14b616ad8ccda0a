#include "compiler/Support/Walks.h"
#include "compiler/Transforms/Passes.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kiln {

#define GEN_PASS_DEF_SHIFTDIVISIONS
#include "compiler/Transforms/Passes.h.inc"

namespace {

void replaceByShift(arith::FloorDivSIOp op) {
  auto type = dyn_cast<RankedTensorType>(op.getType());
  APInt divisor;
  if (!type || !matchPattern(op.getRhs(), m_ConstantInt(&divisor)) || divisor.isNegative() ||
      !divisor.isPowerOf2())
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  APInt bits(divisor.getBitWidth(), divisor.logBase2());
  Value count = arith::ConstantOp::create(b, DenseElementsAttr::get(type, bits));
  supplant(op, arith::ShRSIOp::create(b, op.getLhs(), count));
}

struct ShiftDivisions : impl::ShiftDivisionsBase<ShiftDivisions> {
  void runOnOperation() override {
    llvm::for_each(collect<arith::FloorDivSIOp>(getOperation()), replaceByShift);
  }
};

} // namespace
} // namespace kiln
