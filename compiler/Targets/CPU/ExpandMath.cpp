#include <limits>
#include <numbers>

#include "compiler/Support/Walks.h"
#include "compiler/Targets/CPU/Passes.h"
#include "compiler/Targets/CPU/Processor.h"
#include "compiler/Targets/CPU/Term.h"

using namespace mlir;

namespace kiln::cpu {

#define GEN_PASS_DEF_EXPANDMATH
#include "compiler/Targets/CPU/Passes.h.inc"

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr int kFractionBits = 23;

/// The coefficients start at the constant one.
Term polynomial(Term x, ArrayRef<double> coefficients) {
  Term sum = x.like(coefficients.back());
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = sum.apply<LLVM::FMulAddOp>(x, coefficient);
  return sum;
}

Term emulateFloor(Term x) {
  Term isWhole = x.apply<math::AbsFOp>() > 0x1p23 | x != x;
  Term truncated = x.unless(isWhole, 0)
                       .to<arith::FPToSIOp>(x.builder().getI32Type())
                       .to<arith::SIToFPOp>(x.elementType());
  return truncated.unless(truncated > x, truncated - 1)
      .apply<math::CopySignOp>(x)
      .unless(isWhole, x);
}

/// In f64 the product is exact. Rounding the sum twice would go wrong at f32's ties, unless an
/// inexact sum is first moved to its odd neighbour, which is never one.
Term emulateFma(Term x, Term y, Term z) {
  auto wide = [](Term term) { return term.to<arith::ExtFOp>(term.builder().getF64Type()); };
  Term product = wide(x) * wide(y), addend = wide(z);
  Term sum = product + addend;
  Term absorbed = sum - product;
  Term error = (product - (sum - absorbed)) + (addend - absorbed);

  Term bits = sum.bitcast();
  Term towardZero = bits.unless((error < 0) != (sum < 0), bits - 1);
  Term odd = bits.unless(error < 0 | error > 0, towardZero | 1);
  return odd.bitcast().to<arith::TruncFOp>(x.elementType());
}

/// Within 3 ulp, and exact for whole numbers. As on a GPU, a result below 2^-126 is zero; a
/// subnormal one would slow every FMA that met it a hundredfold.
Term exp2(Term x, const Processor &processor) {
  x = x.unless(x < -127, -127);
  x = x.unless(x > 128, 128);
  Term whole = processor.hasFloor ? x.apply<math::FloorOp>() : emulateFloor(x);
  // Adding 2^23 leaves the biased exponent in the lowest bits. The two limits give 0 and infinity.
  Term power = ((whole + (0x1p23 + 127)).bitcast() << kFractionBits).bitcast();
  // The quintic through (0, 1) with the least relative error on [0, 1]: 8.3e-8.
  return power * polynomial(x - whole, {1, 0.693151312, 0.240164452, 0.0557999075, 0.0090170383,
                                        0.00186712629});
}

/// With x = m * 2^e and m near 1, ln m = 2 atanh((m - 1) / (m + 1)), whose series is short.
Term log2(Term x) {
  constexpr auto kLeastMantissa = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  Term isSubnormal = x < 0x1p-126;
  Term bits = x.unless(isSubnormal, x * 0x1p23).bitcast();
  Term exponent = (bits - kLeastMantissa).apply<arith::ShRSIOp>(kFractionBits);
  Term mantissa = (bits - (exponent << kFractionBits)).bitcast();
  Term whole = exponent.unless(isSubnormal, exponent - 23).to<arith::SIToFPOp>(x.elementType());

  Term ratio = (mantissa - 1) / (mantissa + 1);
  Term atanh = ratio * polynomial(ratio * ratio, {1, 1. / 3, 1. / 5, 1. / 7, 1. / 9});
  return (atanh * (2 * std::numbers::log2e) + whole)
      .unless(x == kInfinity, kInfinity)
      .unless(x == 0, -kInfinity)
      .unless(x < 0 | x != x, kNaN);
}

Term tanh(Term x, const Processor &processor) {
  Term magnitude = x.apply<math::AbsFOp>();
  Term growth = exp2(magnitude * (2 * std::numbers::log2e), processor);
  Term far = (x.like(1) - x.like(2) / (growth + 1)).apply<math::CopySignOp>(x);
  // Near zero that difference cancels, and five terms of Lambert's continued fraction take over.
  Term square = x * x;
  Term near = x * (polynomial(square, {945, 105, 1}) / polynomial(square, {945, 420, 15}));
  return far.unless(magnitude < 0.75, near);
}

/// What replaces `op`, or null.
Value expand(Operation *op, const Processor &processor) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  auto operand = [&](unsigned index) { return Term(b, op->getOperand(index)); };
  if (isa<math::Exp2Op>(op))
    return exp2(operand(0), processor);
  if (isa<math::Log2Op>(op))
    return log2(operand(0));
  if (isa<math::TanhOp>(op))
    return tanh(operand(0), processor);
  if (isa<math::FloorOp>(op) && !processor.hasFloor)
    return emulateFloor(operand(0));
  if (isa<math::FmaOp>(op) && !processor.hasFma)
    return emulateFma(operand(0), operand(1), operand(2));
  return {};
}

struct ExpandMath : impl::ExpandMathBase<ExpandMath> {
  void runOnOperation() override {
    Processor processor = Processor::of(getOperation());
    getOperation().walk([&](Operation *op) {
      if (Value expansion = expand(op, processor)) {
        supplant(op, expansion);
      }
    });
  }
};

} // namespace
} // namespace kiln::cpu
