#include "compiler/Support/Walks.h"
#include "compiler/Transforms/Passes.h"

using namespace mlir;

namespace kiln {

#define GEN_PASS_DEF_EXPANDSHORTCUTS
#include "compiler/Transforms/Passes.h.inc"

namespace {

/// A scalar or a tile shaped as `value`, with `number` in every place.
Value filledLike(ImplicitLocOpBuilder &b, Value value, TypedAttr number) {
  if (tile::isTile(value))
    number = SplatElementsAttr::get(tile::typeOf(value).clone(number.getType()), number);
  return arith::ConstantOp::create(b, number);
}

Value spellOut(ImplicitLocOpBuilder &b, tile::BitsOp op, bool ptx) {
  Value x = op.getSource(), bits = arith::BitcastOp::create(b, op.getType(), x);
  if (ptx && isa_and_present<arith::AddFOp, arith::MulFOp, math::FmaOp>(x.getDefiningOp()))
    return bits;
  Value isNaN = arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, x, x);
  return arith::SelectOp::create(b, isNaN, filledLike(b, x, b.getI32IntegerAttr(INT32_MAX)), bits);
}

/// Beside 2^23 the last bit of an f32 is worth one, so the addition does the rounding.
Value spellOut(ImplicitLocOpBuilder &b, tile::RoundToByteOp op, bool ptx) {
  if (ptx)
    return {};
  Value x = op.getSource();
  auto number = [&](float value) { return filledLike(b, x, b.getF32FloatAttr(value)); };
  x = arith::MaxNumFOp::create(b, x, number(0));
  x = arith::MinNumFOp::create(b, x, number(UINT8_MAX));
  x = arith::AddFOp::create(b, x, number(0x1p23));
  Type word = tile::isTile(x) ? Type(tile::typeOf(x).clone(b.getI32Type())) : b.getI32Type();
  return arith::TruncIOp::create(b, op.getType(), arith::BitcastOp::create(b, word, x));
}

Value spellOut(ImplicitLocOpBuilder &b, tile::DotSumOp op, bool) {
  Value terms = op.getSource();
  if (Type wide = tile::typeOf(terms).clone(b.getF32Type()); wide != terms.getType())
    terms = arith::ExtFOp::create(b, wide, terms);
  return tile::ReduceOp::create(b, op.getType(), tile::Combiner::Sum, terms, 1);
}

struct ExpandShortcuts : impl::ExpandShortcutsBase<ExpandShortcuts> {
  using Base::Base;

  template <typename Op>
  void expand() {
    for (Op op : collect<Op>(getOperation())) {
      ImplicitLocOpBuilder b(op.getLoc(), op);
      if (Value plain = spellOut(b, op, ptx)) {
        supplant(op, plain);
      }
    }
  }

  void runOnOperation() override {
    expand<tile::BitsOp>();
    expand<tile::RoundToByteOp>();
    expand<tile::DotSumOp>();
  }
};

} // namespace
} // namespace kiln
