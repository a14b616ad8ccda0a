#include "compiler/Support/Walks.h"
#include "compiler/Targets/CPU/Matrices.h"
#include "compiler/Targets/CPU/Passes.h"
#include "compiler/Targets/CPU/Processor.h"

using namespace mlir;

namespace kiln::cpu {

#define GEN_PASS_DEF_FEEDDOTS
#include "compiler/Targets/CPU/Passes.h.inc"

namespace {

/// `depth` is the operand's axis that the dot sums over.
Value feed(Value operand, uint32_t depth, bool inPairs) {
  RankedTensorType type = tile::typeOf(operand);
  if (type.getElementType().isF32())
    return operand;
  ImplicitLocOpBuilder b(operand.getLoc(), operand.getContext());
  b.setInsertionPointAfterValue(operand);
  SmallVector<int64_t> shape(type.getShape());
  shape[depth] /= inPairs ? 2 : 1;
  type = type.clone(shape, inPairs ? Type(b.getI32Type()) : b.getF32Type());
  if (auto transpose = operand.getDefiningOp<tile::TransposeOp>())
    return tile::TransposeOp::create(b, type, feed(transpose.getSource(), 1 - depth, inPairs));
  return inPairs ? PairsOp::create(b, type, operand, depth)
                 : b.createOrFold<arith::ExtFOp>(type, operand);
}

struct FeedDots : impl::FeedDotsBase<FeedDots> {
  void runOnOperation() override {
    Processor processor = Processor::of(getOperation());
    for (auto dot : collect<tile::DotOp>(getOperation())) {
      RankedTensorType lhs = dot.getLhs().getType();
      bool inPairs = processor.hasBf16Dot && lhs.getElementType().isBF16() &&
                     lhs.getDimSize(1) % (int64_t{2} * processor.lanes) == 0;
      Value left = feed(dot.getLhs(), 1, inPairs), right = feed(dot.getRhs(), 0, inPairs);
      ImplicitLocOpBuilder b(dot.getLoc(), dot);
      auto transpose = right.getDefiningOp<tile::TransposeOp>();
      const bool byRows =
          transpose && multipliesByRows(tile::typeOf(left), dot.getType(), processor);
      supplant(dot, DotOp::create(b, dot.getType(), left, byRows ? transpose.getSource() : right,
                                  dot.getAcc(), byRows));
    }
  }
};

} // namespace
} // namespace kiln::cpu
