#include "compiler/Frontend/Fold.h"

#include "compiler/Frontend/Mistake.h"

#include "llvm/Support/CheckedArithmetic.h"

#include <cmath>

using namespace mlir;

namespace kiln::frontend {

using enum Operator;

static int64_t integerOf(const Object &boolOrInteger) {
  return boolOrInteger.is<bool>() ? int64_t{boolOrInteger.get<bool>()}
                                  : boolOrInteger.get<int64_t>();
}

bool isTruthy(const Object &literal) { return toFloat(literal) != 0; }

double toFloat(const Object &literal) {
  return literal.is<double>() ? literal.get<double>() : static_cast<double>(integerOf(literal));
}

std::optional<int64_t> toInteger(const Object &literal) {
  if (!literal.is<double>())
    return integerOf(literal);
  double real = literal.get<double>();
  return std::abs(real) < 0x1p63 ? std::optional(static_cast<int64_t>(real)) : std::nullopt;
}

double requireFinite(Location loc, StringRef operation, ArrayRef<Object> operands, double result) {
  auto isFinite = [](const Object &operand) { return std::isfinite(toFloat(operand)); };
  if (!std::isfinite(result) && llvm::all_of(operands, isFinite))
    throw Mistake(loc, "'{0}' {1} for these constants", operation,
                  std::isnan(result) ? "is not defined" : "overflows");
  return result;
}

static bool holds(Operator comparison, std::partial_ordering order) {
  switch (comparison) {
  case Less:
    return std::is_lt(order);
  case LessEqual:
    return std::is_lteq(order);
  case Greater:
    return std::is_gt(order);
  case GreaterEqual:
    return std::is_gteq(order);
  case Equal:
    return std::is_eq(order);
  default:
    return std::is_neq(order);
  }
}

static std::optional<int64_t> power(int64_t base, int64_t exponent) {
  if (exponent == 0)
    return 1;
  std::optional<int64_t> root = power(base, exponent / 2);
  if (!root)
    return std::nullopt;
  std::optional<int64_t> square = llvm::checkedMul(*root, *root);
  return square && exponent % 2 != 0 ? llvm::checkedMul(*square, base) : square;
}

/// Empty on overflow.
static std::optional<int64_t> foldIntegers(Operator op, int64_t a, int64_t b) {
  switch (op) {
  case Add:
    return llvm::checkedAdd(a, b);
  case Subtract:
    return llvm::checkedSub(a, b);
  case Multiply:
    return llvm::checkedMul(a, b);
  case FloorDivide:
    return b == -1 ? llvm::checkedMul(a, b) : llvm::divideFloorSigned(a, b);
  case CeilDivide:
    return b == -1 ? llvm::checkedMul(a, b) : llvm::divideCeilSigned(a, b);
  case Modulo: {
    int64_t rest = b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }
  case Power:
    return power(a, b);
  case And:
    return a & b;
  case Or:
    return a | b;
  case Xor:
    return a ^ b;
  case ShiftLeft:
    if (a == 0)
      return 0;
    return b < 64 && (a << b) >> b == a ? std::optional(a << b) : std::nullopt;
  case ShiftRight:
    return a >> std::min<int64_t>(b, 63);
  case Maximum:
    return std::max(a, b);
  case Minimum:
    return std::min(a, b);
  default:
    llvm_unreachable("not an operator from integers to an integer");
  }
}

static double floatModulo(double a, double b) {
  double rest = std::fmod(a, b);
  if (rest == 0)
    return std::copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

static double foldFloats(Operator op, double a, double b) {
  switch (op) {
  case Add:
    return a + b;
  case Subtract:
    return a - b;
  case Multiply:
    return a * b;
  case Divide:
    return a / b;
  case FloorDivide: { // Not floor(a / b), which rounds 1 // 0.1 up to 10.
    double rest = std::fmod(a, b);
    return std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  }
  case Modulo:
    return floatModulo(a, b);
  case Power:
    return std::pow(a, b);
  case Maximum:
    return std::fmax(a, b);
  case Minimum:
    return std::fmin(a, b);
  default:
    llvm_unreachable("not an operator from floats to a float");
  }
}

Object fold(Location loc, Operator op, const Object &lhs, const Object &rhs) {
  bool hasFloat = lhs.is<double>() || rhs.is<double>();
  if (isComparison(op))
    return hasFloat ? holds(op, toFloat(lhs) <=> toFloat(rhs))
                    : holds(op, integerOf(lhs) <=> integerOf(rhs));

  bool isReciprocal = op == Power && toFloat(rhs) < 0;
  if (isReciprocal && !isTruthy(lhs))
    throw Mistake(loc, "division by zero");
  if (hasFloat || op == Divide || isReciprocal)
    return requireFinite(loc, spelling(op), {lhs, rhs}, foldFloats(op, toFloat(lhs), toFloat(rhs)));

  std::optional<int64_t> result = foldIntegers(op, integerOf(lhs), integerOf(rhs));
  if (!result)
    throw Mistake(loc, "'{0}' of {1} and {2} overflows 64 bits", spelling(op), integerOf(lhs),
                  integerOf(rhs));
  if (isBitwise(op) && lhs.is<bool>() && rhs.is<bool>())
    return *result != 0;
  return *result;
}

} // namespace kiln::frontend
