#include "compiler/Transforms/Divisors.h"

#include <numeric>

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kiln {

int64_t knownDivisor(Value value, int64_t of, function_ref<bool(Value)> isMultiple, int patience) {
  if (APInt constant; matchPattern(value, m_ConstantInt(&constant)))
    return std::gcd(constant.getSExtValue(), of);
  if (isMultiple && isMultiple(value))
    return of;
  Operation *op = value.getDefiningOp();
  if (patience == 0 || !isa_and_present<arith::MulIOp, arith::AddIOp, arith::SubIOp, arith::MinSIOp,
                                        arith::MaxSIOp, arith::SelectOp>(op))
    return 1;
  OperandRange sides = op->getOperands().take_back(2);
  int64_t lhs = knownDivisor(sides[0], of, isMultiple, patience - 1);
  int64_t rhs = knownDivisor(sides[1], of, isMultiple, patience - 1);
  return isa<arith::MulIOp>(op) ? std::gcd(lhs * rhs, of) : std::gcd(lhs, rhs);
}

} // namespace kiln
