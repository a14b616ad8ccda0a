// Every warp of a crew does all of a ticket's scalar work, with no other role to hide it behind,
// and most of that is dividing. A divisor that cannot be negative halves the cost.

#include "compiler/Lockstep/Crews/Crews.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kiln::lockstep {
namespace {

bool isNotNegative(Value value, int patience = 8) {
  if (APInt constant; matchPattern(value, m_ConstantInt(&constant)))
    return constant.isNonNegative();
  Operation *op = value.getDefiningOp();
  if (!op || patience == 0)
    return false;
  auto holds = [&](Value operand) { return isNotNegative(operand, patience - 1); };
  return TypeSwitch<Operation *, bool>(op)
      .Case([](tile::ExtentOp) { return true; })
      .Case([&](arith::MaxSIOp) { return llvm::any_of(op->getOperands(), holds); })
      .Case([&](arith::SelectOp) { return llvm::all_of(op->getOperands().drop_front(), holds); })
      .Case<tile::SplatOp, arith::MinSIOp, arith::FloorDivSIOp, arith::CeilDivSIOp>(
          [&](auto) { return llvm::all_of(op->getOperands(), holds); })
      .Default(false);
}

/// The complement of a negative number is not negative, and so is that of its quotient.
Int roundedDown(Int dividend, Int divisor) {
  if (APInt constant; matchPattern(divisor, m_ConstantInt(&constant)) && constant.isPowerOf2())
    return dividend.apply<arith::ShRSIOp>(constant.logBase2());
  Int sign = dividend.apply<arith::ShRSIOp>(Value(dividend).getType().getIntOrFloatBitWidth() - 1);
  return (dividend ^ sign) / divisor ^ sign;
}

void divide(Emitter &e, Operation *op, function_ref<Int(Int, Int)> quotient) {
  if (e.crew == 1 || !isNotNegative(op->getOperand(1)))
    return lowerElementwise(e, op);
  Registers quotients;
  for (auto [dividend, divisor] :
       llvm::zip_equal(e.registers(op->getOperand(0)), e.registers(op->getOperand(1))))
    quotients.push_back(quotient({e.b, dividend}, {e.b, divisor}));
  e.define(op->getResult(0), quotients);
}

} // namespace

void lower(Emitter &e, arith::FloorDivSIOp op) { divide(e, op, roundedDown); }

void lower(Emitter &e, arith::CeilDivSIOp op) {
  divide(e, op, [](Int dividend, Int divisor) {
    Int below = roundedDown(dividend, divisor);
    return (below * divisor).equals(dividend).select(below, below + 1);
  });
}

} // namespace kiln::lockstep
