#include "compiler/Support/Walks.h"
#include "compiler/Transforms/Feeder.h"

using namespace mlir;

namespace kiln {

#define GEN_PASS_DEF_SPLITF32DOTS
#include "compiler/Transforms/Passes.h.inc"

namespace {

Value splatLike(ImplicitLocOpBuilder &b, Value like, double number) {
  TypedAttr value = b.getF32FloatAttr(static_cast<float>(number));
  if (tile::isTile(like))
    value = SplatElementsAttr::get(tile::typeOf(like), value);
  return arith::ConstantOp::create(b, value);
}

/// Three tiles of bf16, from the largest to the smallest, whose sum is exactly `wide`.
SmallVector<Value> termsOf(ImplicitLocOpBuilder &b, Value wide) {
  RankedTensorType type = tile::typeOf(wide), narrow = type.clone(b.getBF16Type());
  if (auto [source, isTransposed] = seeThroughTranspose(wide); isTransposed)
    return llvm::map_to_vector(termsOf(b, source), [&](Value term) -> Value {
      return tile::TransposeOp::create(b, narrow, term);
    });

  // The first is cut, since rounding could overflow.
  RankedTensorType words = type.clone(b.getI32Type());
  Value upper = arith::ConstantOp::create(b, SplatElementsAttr::get(words, int32_t{-0x10000}));
  Value high = arith::BitcastOp::create(
      b, type, arith::AndIOp::create(b, arith::BitcastOp::create(b, words, wide), upper));
  Value rest = arith::SubFOp::create(b, wide, high);
  Value middle = arith::TruncFOp::create(b, narrow, rest);
  Value low = arith::SubFOp::create(b, rest, arith::ExtFOp::create(b, type, middle));
  return {arith::TruncFOp::create(b, narrow, high), middle,
          arith::TruncFOp::create(b, narrow, low)};
}

/// Tensor cores cut their sums and do not round them. So the smallest products come first, and
/// the accumulator is added outside.
Value multiplyInTerms(ImplicitLocOpBuilder &b, tile::DotOp dot) {
  SmallVector<Value> left = termsOf(b, dot.getLhs()), right = termsOf(b, dot.getRhs());
  Value product;
  for (auto [i, j] : {std::pair(2, 0), {0, 2}, {1, 1}, {1, 0}, {0, 1}, {0, 0}})
    product = tile::DotOp::create(b, dot.getType(), left[i], right[j], product, dot.getStage());
  return dot.getAcc() ? b.createOrFold<arith::AddFOp>(product, dot.getAcc()) : product;
}

/// 1 - 2 / (exp(2x) + 1), or where that would cancel, the series.
Value exactTanh(ImplicitLocOpBuilder &b, Value x) {
  auto number = [&](double value) { return splatLike(b, x, value); };
  Value power =
      math::Exp2Op::create(b, arith::MulFOp::create(b, x, number(2 / llvm::numbers::ln2)));
  Value far = arith::SubFOp::create(
      b, number(1),
      arith::DivFOp::create(b, number(2), arith::AddFOp::create(b, power, number(1))));

  Value square = arith::MulFOp::create(b, x, x), series = number(62.0 / 2835);
  for (double coefficient : {-17.0 / 315, 2.0 / 15, -1.0 / 3, 1.0})
    series = math::FmaOp::create(b, series, square, number(coefficient));
  Value isNear = arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, square, number(1.0 / 16));
  return arith::SelectOp::create(b, isNear, arith::MulFOp::create(b, x, series), far);
}

struct SplitF32Dots : impl::SplitF32DotsBase<SplitF32Dots> {
  void runOnOperation() override {
    auto dots = llvm::filter_to_vector(collect<tile::DotOp>(getOperation()), [](tile::DotOp dot) {
      return dot.getLhs().getType().getElementType().isF32();
    });
    if (dots.empty())
      return;
    auto replace = [](Operation *op, auto build) {
      ImplicitLocOpBuilder b(op->getLoc(), op);
      supplant(op, build(b));
    };
    for (tile::DotOp dot : dots)
      replace(dot, [&](ImplicitLocOpBuilder &b) { return multiplyInTerms(b, dot); });
    for (auto tanh : collect<math::TanhOp>(getOperation()))
      replace(tanh, [&](ImplicitLocOpBuilder &b) { return exactTanh(b, tanh.getOperand()); });
  }
};

} // namespace
} // namespace kiln
