#include "compiler/Targets/CPU/Passes.h"

using namespace mlir;

namespace kiln::cpu {

#define GEN_PASS_DEF_WIDENDOTS
#include "compiler/Targets/CPU/Passes.h.inc"

namespace {

Value widenOperand(Value narrow) {
  ImplicitLocOpBuilder b(narrow.getLoc(), narrow.getContext());
  b.setInsertionPointAfterValue(narrow);
  Type wide = tile::typeOf(narrow).clone(b.getF32Type());
  if (auto transpose = narrow.getDefiningOp<tile::TransposeOp>())
    return tile::TransposeOp::create(b, wide, widenOperand(transpose.getSource()));
  return b.createOrFold<arith::ExtFOp>(wide, narrow);
}

struct WidenDots : impl::WidenDotsBase<WidenDots> {
  void runOnOperation() override {
    getOperation().walk([](tile::DotOp dot) {
      for (OpOperand *operand : {&dot.getLhsMutable(), &dot.getRhsMutable()})
        if (!tile::typeOf(operand->get()).getElementType().isF32())
          operand->set(widenOperand(operand->get()));
    });
  }
};

} // namespace
} // namespace kiln::cpu
