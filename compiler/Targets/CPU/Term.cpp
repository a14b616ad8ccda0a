#include "compiler/Targets/CPU/Term.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::arith;

namespace kiln::cpu {

Term constant(ImplicitLocOpBuilder &b, Type type, Term::Operand value) {
  if (auto *given = std::get_if<Value>(&value))
    return {b, given->getType() == type ? *given : vector::BroadcastOp::create(b, type, *given)};

  Type element = getElementTypeOrSelf(type);
  auto *integer = std::get_if<int64_t>(&value);
  TypedAttr number;
  if (element.isInteger())
    number = b.getIntegerAttr(element, *integer);
  else
    number =
        b.getFloatAttr(element, integer ? static_cast<double>(*integer) : std::get<double>(value));
  if (auto vector = dyn_cast<VectorType>(type))
    number = SplatElementsAttr::get(vector, Attribute(number));
  return {b, ConstantOp::create(b, number)};
}

Term Term::like(Operand operand) const { return constant(*b, value.getType(), operand); }

Type withElements(Type type, Type element) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.clone(element) : element;
}

Term Term::bitcast() const {
  unsigned width = elementType().getIntOrFloatBitWidth();
  if (isFloat())
    return to<BitcastOp>(b->getIntegerType(width));
  return to<BitcastOp>(width == 64 ? b->getF64Type() : b->getF32Type());
}

Term Term::operator+(Operand other) const {
  return isFloat() ? apply<AddFOp>(other) : apply<AddIOp>(other);
}
Term Term::operator-(Operand other) const {
  return isFloat() ? apply<SubFOp>(other) : apply<SubIOp>(other);
}
Term Term::operator*(Operand other) const {
  return isFloat() ? apply<MulFOp>(other) : apply<MulIOp>(other);
}
Term Term::operator/(Operand other) const {
  return isFloat() ? apply<DivFOp>(other) : apply<DivUIOp>(other);
}
Term Term::operator&(Operand other) const { return apply<AndIOp>(other); }
Term Term::operator|(Operand other) const { return apply<OrIOp>(other); }
Term Term::operator<<(Operand other) const { return apply<ShLIOp>(other); }
Term Term::operator>>(Operand other) const { return apply<ShRUIOp>(other); }

Term Term::compare(CmpFPredicate ifFloat, CmpIPredicate ifInteger, Operand other) const {
  if (isFloat())
    return {*b, CmpFOp::create(*b, ifFloat, value, like(other))};
  return {*b, CmpIOp::create(*b, ifInteger, value, like(other))};
}

Term Term::operator<(Operand other) const {
  return compare(CmpFPredicate::OLT, CmpIPredicate::slt, other);
}
Term Term::operator>(Operand other) const {
  return compare(CmpFPredicate::OGT, CmpIPredicate::sgt, other);
}
Term Term::operator>=(Operand other) const {
  return compare(CmpFPredicate::OGE, CmpIPredicate::sge, other);
}
Term Term::operator==(Operand other) const {
  return compare(CmpFPredicate::OEQ, CmpIPredicate::eq, other);
}
Term Term::operator!=(Operand other) const {
  return compare(CmpFPredicate::UNE, CmpIPredicate::ne, other);
}

Term Term::isIndexBelow(Operand limit) const {
  return {*b, CmpIOp::create(*b, CmpIPredicate::ult, value, like(limit))};
}

Term Term::unless(Term condition, Operand replacement) const {
  return {*b, SelectOp::create(*b, condition, like(replacement), value)};
}

} // namespace kiln::cpu
