#pragma once

#include <variant>

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/IR/TypeUtilities.h"

namespace kiln::cpu {

/// `type`, a scalar or a vector, with another type of element.
mlir::Type withElements(mlir::Type type, mlir::Type element);

/// A scalar or a vector whose operators emit `arith`, so that an emitter reads like its formula:
///
///   Term rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
///
/// Integers compare as signed, but shift and divide as unsigned. A comparison with NaN is false,
/// but for `!=`.
class Term {
public:
  /// A number takes the other side's type, and a scalar beside a vector fills all its lanes.
  using Operand = std::variant<mlir::Value, int64_t, double>;

  Term(mlir::ImplicitLocOpBuilder &b, mlir::Value value) : b(&b), value(value) {}
  operator mlir::Value() const { return value; }

  mlir::ImplicitLocOpBuilder &builder() const { return *b; }
  mlir::Type elementType() const { return mlir::getElementTypeOrSelf(value); }

  /// `operand` in this term's type.
  Term like(Operand operand) const;

  template <typename Op, typename... Operands>
  Term apply(Operands... others) const {
    return {*b, Op::create(*b, value, like(others)...)};
  }

  /// The result of the cast `Op`, with elements of type `element`.
  template <typename Op>
  Term to(mlir::Type element) const {
    return {*b, b->createOrFold<Op>(withElements(value.getType(), element), value)};
  }

  /// A float's bits as an integer, or an integer's as a float of 32 or 64 bits.
  Term bitcast() const;

  Term operator+(Operand other) const;
  Term operator-(Operand other) const;
  Term operator*(Operand other) const;
  Term operator/(Operand other) const;
  Term operator&(Operand other) const;
  Term operator|(Operand other) const;
  Term operator<<(Operand other) const;
  Term operator>>(Operand other) const;
  Term operator<(Operand other) const;
  Term operator>(Operand other) const;
  Term operator>=(Operand other) const;
  Term operator==(Operand other) const;
  Term operator!=(Operand other) const;

  /// Whether this integer is at least zero and below `limit`, which is not negative.
  Term isIndexBelow(Operand limit) const;

  /// `replacement` where `condition` holds, and this term elsewhere.
  Term unless(Term condition, Operand replacement) const;

private:
  bool isFloat() const { return llvm::isa<mlir::FloatType>(elementType()); }
  Term compare(mlir::arith::CmpFPredicate ifFloat, mlir::arith::CmpIPredicate ifInteger,
               Operand other) const;

  mlir::ImplicitLocOpBuilder *b;
  mlir::Value value;
};

Term constant(mlir::ImplicitLocOpBuilder &b, mlir::Type type, Term::Operand value);

} // namespace kiln::cpu
