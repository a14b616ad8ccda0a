#include "compiler/Support/Walks.h"
#include "compiler/Targets/CPU/Passes.h"
#include "compiler/Targets/CPU/Term.h"

using namespace mlir;

namespace kiln::cpu {

#define GEN_PASS_DEF_EMULATEFLOATS
#include "compiler/Targets/CPU/Passes.h.inc"

namespace {

// The conversions work on bits, and hold a narrow float in the lowest of 32.
//
//   f32    s eeeeeeee fffffff ffffffffffffffff     bias 127
//   bf16   s eeeeeeee fffffff                      bias 127
//   f16    s    eeeee fffffff fff                  bias 15
//   e5m2   s    eeeee ff                           bias 15
//   e4m3   s     eeee fff                          bias 7; no infinity, and all ones is NaN

constexpr int64_t kF32Infinity = 0x7f800000;
constexpr int64_t kF16Infinity = 0x7c00;
constexpr int kF16DroppedBits = 13;
constexpr int64_t kF16Rebias = (127 - 15) << 23;

/// `bits >> count`, rounded to the nearest and ties to even. A carry moves into the exponent.
Term roundOff(Term bits, int count) {
  return (bits + ((1 << (count - 1)) - 1) + (bits >> count & 1)) >> count;
}

Term bf16ToF32(Term half) { return (half << 16).bitcast(); }

Term f32ToBf16(Term x) { return roundOff(x.bitcast(), 16).unless(x != x, 0x7fc0); }

Term f16ToF32(Term half) {
  Term magnitude = half & 0x7fff;
  Term shifted = magnitude << kF16DroppedBits;
  Term subnormal = magnitude.to<arith::SIToFPOp>(half.builder().getF32Type()) * 0x1p-24;
  Term bits = (shifted + kF16Rebias)
                  .unless(magnitude < 0x400, subnormal.bitcast())
                  .unless(magnitude > kF16Infinity - 1, shifted | kF32Infinity);
  return (bits | (half & 0x8000) << 16).bitcast();
}

Term f32ToF16(Term x) {
  Term magnitude = x.apply<math::AbsFOp>();
  // Beside one half, the last bit of an f32 is worth 2^-24, so the addition does the rounding.
  Term subnormal = (magnitude + 0.5).bitcast() & 0x7ff;
  Term half = roundOff(magnitude.bitcast() - kF16Rebias, kF16DroppedBits)
                  .unless(magnitude < 0x1p-14, subnormal)
                  .unless(magnitude > 0x1p16, kF16Infinity)
                  .unless(x != x, 0x7e00);
  return half | (x.bitcast() >> 16 & 0x8000);
}

/// Shifted into an f16 it has the right fraction, and an exponent that is too low by 8.
Term e4m3ToF32(Term byte) {
  Term magnitude = byte & 0x7f;
  return (f16ToF32(magnitude << 7 | (byte & 0x80) << 8) * 0x1p8).unless(magnitude == 0x7f, NAN);
}

/// Saturates, as a GPU does.
Term f32ToFp8(Term x, const llvm::fltSemantics &format) {
  int fractionBits = static_cast<int>(APFloat::semanticsPrecision(format)) - 1;
  int leastExponent = APFloat::semanticsMinExponent(format);
  double largest = APFloat::getLargest(format).convertToDouble();

  Term magnitude = x.apply<math::AbsFOp>();
  magnitude = magnitude.unless(magnitude > largest, largest);
  Term subnormal = (magnitude + std::ldexp(1.0, leastExponent - fractionBits + 23)).bitcast();
  Term byte = roundOff(magnitude.bitcast() - ((126 + leastExponent) << 23), 23 - fractionBits)
                  .unless(magnitude < std::ldexp(1.0, leastExponent), subnormal & 0x7f);
  return (byte | (x.bitcast() >> 24 & 0x80)).unless(x != x, 0x7f);
}

bool isNarrow(Type type) {
  Type element = getElementTypeOrSelf(type);
  return element.isFloat(8) || element.isFloat(16);
}

Type bitsOf(Type type) {
  return IntegerType::get(type.getContext(), getElementTypeOrSelf(type).getIntOrFloatBitWidth());
}

Term widen(Term x) {
  Type type = x.elementType();
  Term bits = x.bitcast().to<arith::ExtUIOp>(x.builder().getI32Type());
  if (tile::isFp8(type))
    return isa<Float8E5M2Type>(type) ? f16ToF32(bits << 8) : e4m3ToF32(bits);
  return type.isBF16() ? bf16ToF32(bits) : f16ToF32(bits);
}

Term narrow(Term x, Type type) {
  Term bits = tile::isFp8(type) ? f32ToFp8(x, cast<FloatType>(type).getFloatSemantics())
              : type.isBF16()   ? f32ToBf16(x)
                                : f32ToF16(x);
  return bits.to<arith::TruncIOp>(bitsOf(type)).to<arith::BitcastOp>(type);
}

/// Whether `op` looks at the numbers in its operands or results, as opposed to moving their bits.
bool computes(Operation *op) {
  return isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) &&
         !isa<arith::ConstantOp, arith::SelectOp, arith::BitcastOp>(op);
}

void computeInF32(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  IRMapping widened;
  for (Value operand : op->getOperands())
    if (isNarrow(operand.getType()))
      widened.map(operand, Value(widen({b, operand})));

  Type type = op->getResult(0).getType();
  Value result = isa<arith::ExtFOp, arith::TruncFOp>(op)
                     ? widened.lookupOrDefault(op->getOperand(0))
                     : b.clone(*op, widened)->getResult(0);
  if (isNarrow(type)) {
    result.setType(withElements(type, b.getF32Type()));
    result = narrow({b, result}, getElementTypeOrSelf(type));
  }
  supplant(op, result);
}

void keepInIntegers(Operation *op) {
  if (isa<LLVM::BitcastOp>(op)) // It is for an instruction that takes such floats.
    return;
  SmallVector<Value> values(op->getResults());
  for (Region &region : op->getRegions())
    llvm::append_range(values, region.getArguments());
  for (Value value : values)
    if (isNarrow(value.getType()))
      value.setType(withElements(value.getType(), bitsOf(value.getType())));

  auto constant = dyn_cast<arith::ConstantOp>(op);
  if (!constant || !isNarrow(constant.getValue().getType()))
    return;
  Type bits = bitsOf(constant.getType());
  if (auto vector = dyn_cast<DenseElementsAttr>(constant.getValue()))
    constant.setValueAttr(vector.bitcast(bits));
  else
    constant.setValueAttr(
        IntegerAttr::get(bits, cast<FloatAttr>(constant.getValue()).getValue().bitcastToAPInt()));
}

struct EmulateFloats : impl::EmulateFloatsBase<EmulateFloats> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      if (computes(op) && (llvm::any_of(op->getOperandTypes(), isNarrow) ||
                           llvm::any_of(op->getResultTypes(), isNarrow)))
        computeInF32(op);
    });
    getOperation().walk(keepInIntegers);
  }
};

} // namespace
} // namespace kiln::cpu
