#include "compiler/Frontend/Arithmetic.h"

#include "compiler/Frontend/Fold.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace kiln::frontend {

using enum Operator;

/// `==` where one side is no number: dtypes, None, functions, tuples and records.
static bool equalConstants(Emitter &e, const Object &lhs, const Object &rhs) {
  if (lhs.is<None>() || rhs.is<None>())
    return identical(lhs, rhs);
  for (const Object *side : {&lhs, &rhs})
    if (side->is<Value, View>())
      e.fail("cannot compare {0} with {1} at compile time", describe(lhs), describe(rhs));
  if (lhs.isLiteral() && rhs.isLiteral())
    return isTruthy(fold(e.getLoc(), Equal, lhs, rhs));
  bool sameRecordType =
      lhs.is<Record>() && rhs.is<Record>() && lhs.get<Record>().type == rhs.get<Record>().type;
  if (!sameRecordType && !(lhs.is<Tuple>() && rhs.is<Tuple>()))
    return identical(lhs, rhs);
  return std::ranges::equal(lhs.parts(), rhs.parts(), [&](const Object &a, const Object &b) {
    return equalConstants(e, a, b);
  });
}

static Value compare(Emitter &e, Operator op, Value a, Value b) {
  using I = arith::CmpIPredicate;
  using F = arith::CmpFPredicate;
  constexpr std::array kIntegers = {I::slt, I::sle, I::sgt, I::sge, I::eq, I::ne};
  constexpr std::array kFloats = {F::OLT, F::OLE, F::OGT, F::OGE, F::OEQ, F::UNE};
  size_t place = static_cast<size_t>(op) - static_cast<size_t>(Less);
  return isa<FloatType>(getElementTypeOrSelf(a)) ? e.emit<arith::CmpFOp>(kFloats[place], a, b)
                                                 : e.emit<arith::CmpIOp>(kIntegers[place], a, b);
}

static Value emitFloats(Emitter &e, Operator op, Value a, Value b) {
  switch (op) {
  case Add:
    return e.emit<arith::AddFOp>(a, b);
  case Subtract:
    return e.emit<arith::SubFOp>(a, b);
  case Multiply:
    return e.emit<arith::MulFOp>(a, b);
  case Divide:
    return e.emit<arith::DivFOp>(a, b);
  case FloorDivide:
    return e.emit<math::FloorOp>(emitFloats(e, Divide, a, b));
  case Modulo:
    return e.emit<arith::SubFOp>(a, e.emit<arith::MulFOp>(emitFloats(e, FloorDivide, a, b), b));
  case Maximum:
    return e.emit<arith::MaxNumFOp>(a, b);
  case Minimum:
    return e.emit<arith::MinNumFOp>(a, b);
  default:
    llvm_unreachable("not an operator from floats to a float");
  }
}

static Value emitIntegers(Emitter &e, Operator op, Value a, Value b) {
  switch (op) {
  case Add:
    return e.emit<arith::AddIOp>(a, b);
  case Subtract:
    return e.emit<arith::SubIOp>(a, b);
  case Multiply:
    return e.emit<arith::MulIOp>(a, b);
  case FloorDivide:
    return e.emit<arith::FloorDivSIOp>(a, b);
  case CeilDivide:
    return e.emit<arith::CeilDivSIOp>(a, b);
  case Modulo:
    return e.emit<arith::SubIOp>(a, e.emit<arith::MulIOp>(emitIntegers(e, FloorDivide, a, b), b));
  case And:
    return e.emit<arith::AndIOp>(a, b);
  case Or:
    return e.emit<arith::OrIOp>(a, b);
  case Xor:
    return e.emit<arith::XOrIOp>(a, b);
  case ShiftLeft:
    return e.emit<arith::ShLIOp>(a, b);
  case ShiftRight:
    return e.emit<arith::ShRSIOp>(a, b);
  case Maximum:
    return e.emit<arith::MaxSIOp>(a, b);
  case Minimum:
    return e.emit<arith::MinSIOp>(a, b);
  default:
    llvm_unreachable("not an operator from integers to an integer");
  }
}

/// A processor traps on a divisor of 0, and of -1 under the lowest integer. So those two divide by
/// one and multiply instead: x // 0 is 0, as in NumPy, and x // -1 is -x. The guard looks at the
/// divisor alone, so it is scalar work when a tile is divided by a scalar.
static Value divideSafely(Emitter &e, Operator op, Value dividend, Value divisor) {
  Type type = dividend.getType(), narrow = divisor.getType();
  Value isZero = compare(e, Equal, divisor, e.coerce(0, narrow));
  Value isMinusOne = compare(e, Equal, divisor, e.coerce(-1, narrow));
  Value traps = e.emit<arith::OrIOp>(isZero, isMinusOne), one = e.coerce(1, narrow);
  Value safe = e.emit<arith::SelectOp>(traps, one, divisor);
  Value result = emitIntegers(e, op, dividend, e.coerce(safe, type));
  if (op == Modulo)
    return result;
  return e.emit<arith::MulIOp>(result,
                               e.coerce(e.emit<arith::SelectOp>(traps, divisor, one), type));
}

/// `arith` leaves a count beyond the width undefined. Here it shifts every bit out.
static Value shiftSafely(Emitter &e, Operator op, Value value, Value count) {
  Type type = value.getType();
  Value most = e.coerce(getElementTypeOrSelf(type).getIntOrFloatBitWidth() - 1, count.getType());
  Value shifted = emitIntegers(e, op, value, e.coerce(e.emit<arith::MinUIOp>(count, most), type));
  if (op == ShiftRight)
    return shifted;
  Value inRange = e.emit<arith::CmpIOp>(arith::CmpIPredicate::ule, count, most);
  inRange = e.broadcast(inRange, Object(value).shape());
  return e.emit<arith::SelectOp>(inRange, shifted, e.coerce(0, type));
}

static void checkOperands(Emitter &e, Operator op, const Object &lhs, const Object &rhs) {
  e.requireNumeric(spelling(op), {lhs, rhs});
  if (isBitwise(op) || isShift(op) || op == CeilDivide)
    for (const Object *side : {&lhs, &rhs})
      if (familyOf(e.dtypeOf(*side)) == Family::Float)
        e.fail("'{0}' needs integers or bools, not {1}{2}", spelling(op), describe(*side),
               isBitwise(op) ? "; comparisons beside it need parentheses" : "");
  if (op == Power && !(lhs.isLiteral() && rhs.isLiteral()))
    e.fail("'**' works only on constants; multiply, or use exp2 and log2");
  if (isDivision(op) && rhs.isLiteral() && !isTruthy(rhs))
    e.fail("division by zero");
  if (isShift(op) && rhs.isLiteral() && toFloat(rhs) < 0)
    e.fail("cannot shift by a negative count");
}

/// Bools count as 0 and 1 except in logic, and `/` always gives a float.
static Family lowestFamily(Operator op) {
  if (op == Divide)
    return Family::Float;
  return isBitwise(op) || op == Equal || op == NotEqual ? Family::Bool : Family::Integer;
}

Object binary(Emitter &e, Operator op, const Object &lhs, const Object &rhs) {
  if ((op == Equal || op == NotEqual) && !(lhs.isNumeric() && rhs.isNumeric()))
    return equalConstants(e, lhs, rhs) == (op == Equal);
  if (op == Add && lhs.is<Tuple>() && rhs.is<Tuple>()) {
    Tuple joined = lhs.get<Tuple>();
    llvm::append_range(joined.items, rhs.parts());
    return joined;
  }
  checkOperands(e, op, lhs, rhs);
  if (lhs.isLiteral() && rhs.isLiteral())
    return fold(e.getLoc(), op, lhs, rhs);

  Type dtype = e.computingDtype({lhs, rhs}, lowestFamily(op));
  if (dtype.isInteger(1) && isBitwise(op)) {
    Object neutral = op == And;
    if (identical(lhs, neutral))
      return rhs;
    if (identical(rhs, neutral))
      return lhs;
  }

  Type type = e.typeWith(e.commonShape({lhs, rhs}), dtype);
  Value a = e.coerce(lhs, type);
  if (isComparison(op))
    return compare(e, op, a, e.coerce(rhs, type));
  if (isa<FloatType>(dtype))
    return emitFloats(e, op, a, e.coerce(rhs, type));
  if (isDivision(op) && (!rhs.isLiteral() || toInteger(rhs) == -1))
    return divideSafely(e, op, a, e.convert(rhs, dtype));
  if (isShift(op) && (!rhs.isLiteral() || toFloat(rhs) >= dtype.getIntOrFloatBitWidth()))
    return shiftSafely(e, op, a, e.convert(rhs, dtype));
  return emitIntegers(e, op, a, e.coerce(rhs, type));
}

Object unary(Emitter &e, ast::Unary::Kind kind, const Object &operand) {
  using enum ast::Unary::Kind;
  if (kind == Not)
    return binary(e, Xor, truthOf(e, operand), true);

  e.requireNumeric(kind == Invert ? "~" : spelling(kind == Minus ? Subtract : Add), operand);
  Family family = familyOf(e.dtypeOf(operand));
  if (kind == Invert && family == Family::Float)
    e.fail("'~' needs integers or bools, not {0}", describe(operand));
  if (kind == Invert)
    return binary(e, Xor, operand, family == Family::Bool ? Object(true) : Object(-1));
  if (kind == Plus)
    return operand;
  if (family != Family::Float)
    return binary(e, Subtract, 0, operand);
  if (operand.isLiteral())
    return -toFloat(operand);
  return e.emit<arith::NegFOp>(e.convert(operand, e.computingDtype(operand)));
}

Object truthOf(Emitter &e, const Object &object) {
  if (object.isLiteral())
    return isTruthy(object);
  if (object.isTile())
    e.fail("{0} is neither true nor false; use &, |, ~ and where on tiles", describe(object));
  if (object.is<Value>())
    return e.convert(object, e.getI1Type());
  if (object.is<View, Range, Tickets>())
    e.fail("{0} is neither true nor false", describe(object));
  return object.is<Tuple>() ? !object.parts().empty() : !object.is<None>();
}

} // namespace kiln::frontend
