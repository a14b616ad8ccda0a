#include "compiler/Transforms/Passes.h"

using namespace mlir;

namespace kiln {

#define GEN_PASS_DEF_DEINTERLEAVEDOTS
#include "compiler/Transforms/Passes.h.inc"

namespace {

/// Column `j` has a one in the row of the left operand's column that meets row `j` on the right.
Value interleavingMatrix(ImplicitLocOpBuilder &b, int64_t size, Type element) {
  auto line = RankedTensorType::get(size, b.getI32Type()), square = line.clone({size, size});
  auto spread = [&](Value vector, int axis) -> Value {
    auto type = axis == 0 ? line.clone({1, size}) : line.clone({size, 1});
    return tile::BroadcastOp::create(b, square, tile::ExpandOp::create(b, type, vector, axis));
  };
  auto all = [&](int32_t number) {
    return arith::ConstantOp::create(b, SplatElementsAttr::get(line, number));
  };
  Value places = tile::ArangeOp::create(b, line);
  auto bits = [&](int32_t mask) { return arith::AndIOp::create(b, places, all(mask)); };
  Value moved = arith::OrIOp::create(b, arith::ShLIOp::create(b, bits(2), all(2)),
                                     arith::ShRUIOp::create(b, bits(12), all(1)));
  Value columns = arith::OrIOp::create(b, moved, bits(~14));
  Value meets =
      arith::CmpIOp::create(b, arith::CmpIPredicate::eq, spread(places, 1), spread(columns, 0));
  Value ones = arith::UIToFPOp::create(b, square.clone(b.getF32Type()), meets);
  return arith::TruncFOp::create(b, square.clone(element), ones);
}

struct DeinterleaveDots : impl::DeinterleaveDotsBase<DeinterleaveDots> {
  void runOnOperation() override {
    for (auto dot : collect<tile::DotOp>(getOperation())) {
      if (!dot.getInterleaved())
        continue;
      ImplicitLocOpBuilder b(dot.getLoc(), dot);
      RankedTensorType type = dot.getLhs().getType();
      Value matrix = interleavingMatrix(b, type.getDimSize(1), type.getElementType());
      Value moved =
          tile::DotOp::create(b, type.clone(b.getF32Type()), dot.getLhs(), matrix, Value());
      dot.getLhsMutable().assign(arith::TruncFOp::create(b, type, moved));
      dot.setInterleaved(false);
    }
  }
};

} // namespace
} // namespace kiln
