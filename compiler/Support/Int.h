#pragma once

#include <concepts>

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"

namespace kiln {

/// An integer in the IR under construction, so that index arithmetic reads as arithmetic:
/// `(row * 128 + column) < limit` emits three ops, or fewer where they fold. Comparisons are
/// signed; `/`, `%` and `>>` are for values that are not negative.
class Int {
public:
  Int(mlir::ImplicitLocOpBuilder &builder, mlir::Value value) : builder(&builder), value(value) {}
  Int(mlir::ImplicitLocOpBuilder &builder, int64_t constant, unsigned bits = 32)
      : Int(builder, mlir::arith::ConstantIntOp::create(builder, constant, bits)) {}

  operator mlir::Value() const { return value; }

  Int operator+(auto rhs) const { return apply<mlir::arith::AddIOp>(rhs); }
  Int operator-(auto rhs) const { return apply<mlir::arith::SubIOp>(rhs); }
  Int operator*(auto rhs) const { return apply<mlir::arith::MulIOp>(rhs); }
  Int operator/(auto rhs) const { return apply<mlir::arith::DivUIOp>(rhs); }
  Int operator%(auto rhs) const { return apply<mlir::arith::RemUIOp>(rhs); }
  Int operator>>(auto rhs) const { return apply<mlir::arith::ShRUIOp>(rhs); }
  Int operator&(auto rhs) const { return apply<mlir::arith::AndIOp>(rhs); }
  Int operator|(auto rhs) const { return apply<mlir::arith::OrIOp>(rhs); }
  Int operator^(auto rhs) const { return apply<mlir::arith::XOrIOp>(rhs); }
  Int operator!() const { return *this ^ 1; }
  Int min(auto rhs) const { return apply<mlir::arith::MinSIOp>(rhs); }
  Int max(auto rhs) const { return apply<mlir::arith::MaxSIOp>(rhs); }

  Int operator<(auto rhs) const { return compare(Predicate::slt, rhs); }
  Int operator<=(auto rhs) const { return compare(Predicate::sle, rhs); }
  Int operator>=(auto rhs) const { return compare(Predicate::sge, rhs); }
  Int equals(auto rhs) const { return compare(Predicate::eq, rhs); }
  /// `0 <= *this < limit`, in one comparison.
  Int within(auto limit) const { return compare(Predicate::ult, limit); }

  Int select(Int ifTrue, auto ifFalse) const {
    return {*builder,
            builder->createOrFold<mlir::arith::SelectOp>(value, ifTrue, ifTrue.like(ifFalse))};
  }

  Int toI64() const {
    return {*builder, builder->createOrFold<mlir::arith::ExtSIOp>(builder->getI64Type(), value)};
  }

  template <typename Op>
  Int apply(auto rhs) const {
    return {*builder, builder->createOrFold<Op>(value, like(rhs))};
  }

private:
  using Predicate = mlir::arith::CmpIPredicate;

  Int compare(Predicate predicate, auto rhs) const {
    return {*builder, builder->createOrFold<mlir::arith::CmpIOp>(predicate, value, like(rhs))};
  }

  static mlir::Value like(mlir::Value other) { return other; }
  mlir::Value like(std::integral auto constant) const {
    return Int(*builder, static_cast<int64_t>(constant), value.getType().getIntOrFloatBitWidth());
  }

  mlir::ImplicitLocOpBuilder *builder;
  mlir::Value value;
};

} // namespace kiln
