#pragma once

#include "llvm/ADT/StringRef.h"

#include <array>
#include <cstdint>

namespace kiln::frontend {

/// What joins two numbers: Python's operators, then the builtins that act like them.
enum class Operator : uint8_t {
  // clang-format off
  Add, Subtract, Multiply, Divide, FloorDivide, Modulo, Power,
  And, Or, Xor, ShiftLeft, ShiftRight,
  Less, LessEqual, Greater, GreaterEqual, Equal, NotEqual,
  CeilDivide, Maximum, Minimum,
  // clang-format on
};

constexpr auto kOperatorSpellings = std::to_array<llvm::StringRef>({
    // clang-format off
    "+", "-", "*", "/", "//", "%", "**",
    "&", "|", "^", "<<", ">>",
    "<", "<=", ">", ">=", "==", "!=",
    "cdiv", "maximum", "minimum",
    // clang-format on
});

constexpr llvm::StringRef spelling(Operator op) {
  return kOperatorSpellings[static_cast<size_t>(op)];
}

constexpr bool isComparison(Operator op) {
  return op >= Operator::Less && op <= Operator::NotEqual;
}

constexpr bool isBitwise(Operator op) { return op >= Operator::And && op <= Operator::Xor; }

constexpr bool isShift(Operator op) {
  return op == Operator::ShiftLeft || op == Operator::ShiftRight;
}

/// Whether the right operand is a divisor.
constexpr bool isDivision(Operator op) {
  return (op >= Operator::Divide && op <= Operator::Modulo) || op == Operator::CeilDivide;
}

} // namespace kiln::frontend
