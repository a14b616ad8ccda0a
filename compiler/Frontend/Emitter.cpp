#include "compiler/Frontend/Emitter.h"

#include "compiler/Frontend/Fold.h"

using namespace mlir;

namespace kiln::frontend {

/// Far more than any target holds in registers, and few enough that sizes never overflow.
constexpr int64_t kMaxTileElements = int64_t{1} << 20;

Family familyOf(Type dtype) {
  if (isa<FloatType>(dtype))
    return Family::Float;
  return dtype.isInteger(1) ? Family::Bool : Family::Integer;
}

Type Emitter::typeWith(ArrayRef<int64_t> shape, Type dtype) const {
  if (shape.empty())
    return dtype;
  int64_t room = kMaxTileElements;
  for (int64_t size : shape)
    room /= size;
  if (room == 0)
    fail("a tile of shape {0} is too large: the limit is {1} elements", spell(shape),
         kMaxTileElements);
  return RankedTensorType::get(shape, dtype);
}

void Emitter::requireNumeric(StringRef operation, ArrayRef<Object> operands) const {
  for (const Object &operand : operands)
    if (!operand.isNumeric())
      fail("'{0}' needs numbers or tiles, not {1}{2}", operation, describe(operand),
           operand.is<View>() ? "; read it with load" : "");
}

Type Emitter::commonDtype(ArrayRef<Object> operands, Family atLeast) {
  Family family = atLeast;
  for (const Object &operand : operands)
    family = std::max(family, familyOf(dtypeOf(operand)));

  Type widest;
  for (const Object &operand : operands) {
    Type dtype = dtypeOf(operand);
    if (operand.isLiteral() || familyOf(dtype) != family || dtype == widest)
      continue;
    if (!widest || dtype.getIntOrFloatBitWidth() > widest.getIntOrFloatBitWidth())
      widest = dtype;
    else if (dtype.getIntOrFloatBitWidth() == widest.getIntOrFloatBitWidth())
      widest = getF32Type(); // Neither of f16 and bf16 holds the other.
  }
  if (widest)
    return widest;
  if (family == Family::Float)
    return getF32Type();
  return family == Family::Integer ? getI32Type() : getI1Type();
}

Type Emitter::computingDtype(ArrayRef<Object> operands, Family atLeast) {
  Type common = commonDtype(operands, atLeast);
  return tile::isFp8(common) ? getF32Type() : common;
}

SmallVector<int64_t, 2> Emitter::commonShape(ArrayRef<Object> operands) const {
  SmallVector<int64_t, 2> common;
  for (const Object &operand : operands) {
    ArrayRef<int64_t> shape = operand.shape();
    SmallVector<int64_t, 2> before = common;
    if (shape.size() > common.size())
      common.insert(common.begin(), shape.size() - common.size(), 1);
    for (auto [size, joint] : llvm::zip(llvm::reverse(shape), llvm::reverse(common))) {
      if (size != joint && size != 1 && joint != 1)
        fail("shapes {0} and {1} do not broadcast{2}", spell(before), spell(shape),
             before.size() == shape.size()
                 ? ""
                 : "; a rank-1 tile counts as a row, and x[:, None] makes it a column");
      joint = std::max(joint, size);
    }
  }
  return common;
}

Value Emitter::materialize(const Object &literal, Type dtype) {
  auto requireFit = [&](bool fits) {
    if (!fits)
      fail("{0} does not fit in {1}", describe(literal), spell(dtype));
  };
  if (auto floatType = dyn_cast<FloatType>(dtype)) {
    llvm::APFloat exact(toFloat(literal)), rounded = exact;
    bool inexact = false;
    rounded.convert(floatType.getFloatSemantics(), llvm::APFloat::rmNearestTiesToEven, &inexact);
    requireFit(rounded.getCategory() == exact.getCategory());
    return emit<arith::ConstantOp>(getFloatAttr(dtype, rounded));
  }
  if (dtype.isInteger(1))
    return emit<arith::ConstantOp>(getBoolAttr(isTruthy(literal)));
  std::optional<int64_t> integer = toInteger(literal);
  requireFit(integer && llvm::isIntN(dtype.getIntOrFloatBitWidth(), *integer));
  return emit<arith::ConstantOp>(getIntegerAttr(dtype, integer.value_or(0)));
}

Value Emitter::convertValue(Value value, Type dtype) {
  Type from = getElementTypeOrSelf(value);
  if (from == dtype)
    return value;
  if ((tile::isFp8(from) || tile::isFp8(dtype)) && !from.isF32() && !dtype.isF32())
    return convertValue(convertValue(value, getF32Type()), dtype);
  bool fromFloat = isa<FloatType>(from), fromBool = from.isInteger(1);
  if (dtype.isInteger(1)) {
    Value zero = coerce(0, value.getType());
    return fromFloat ? emit<arith::CmpFOp>(arith::CmpFPredicate::UNE, value, zero)
                     : emit<arith::CmpIOp>(arith::CmpIPredicate::ne, value, zero);
  }

  Type type = typeWith(Object(value).shape(), dtype);
  unsigned fromBits = from.getIntOrFloatBitWidth(), toBits = dtype.getIntOrFloatBitWidth();
  if (isa<FloatType>(dtype)) {
    if (!fromFloat)
      return fromBool ? emit<arith::UIToFPOp>(type, value) : emit<arith::SIToFPOp>(type, value);
    if (fromBits < toBits)
      return emit<arith::ExtFOp>(type, value);
    return emit<arith::TruncFOp>(type, convertValue(value, getF32Type()));
  }
  if (fromFloat)
    return emit<arith::FPToSIOp>(type, value);
  if (fromBits > toBits)
    return emit<arith::TruncIOp>(type, value);
  return fromBool ? emit<arith::ExtUIOp>(type, value) : emit<arith::ExtSIOp>(type, value);
}

Value Emitter::convert(const Object &numeric, Type dtype) {
  return numeric.isLiteral() ? materialize(numeric, dtype)
                             : convertValue(numeric.get<Value>(), dtype);
}

Value Emitter::broadcast(Value value, ArrayRef<int64_t> shape) {
  Type dtype = getElementTypeOrSelf(value), type = typeWith(shape, dtype);
  if (value.getType() == type)
    return value;
  if (!tile::isTile(value))
    return emit<tile::SplatOp>(type, value);
  if (tile::typeOf(value).getRank() == 2)
    return emit<tile::BroadcastOp>(type, value);

  Type row = typeWith({1, tile::typeOf(value).getDimSize(0)}, dtype);
  value = emit<tile::ExpandOp>(row, value, 0U);
  if (shape.size() == 2)
    return broadcast(value, shape);

  // Only matrices stretch, so a vector of one element becomes a row of them, and loses that axis.
  Type wide = isa<FloatType>(dtype) ? Type(getF32Type()) : getI64Type();
  value = broadcast(convertValue(value, wide), {1, shape[0]});
  return convertValue(emit<tile::ReduceOp>(typeWith(shape, wide), tile::Combiner::Max, value, 0U),
                      dtype);
}

Value Emitter::coerce(const Object &numeric, Type type) {
  auto tile = dyn_cast<RankedTensorType>(type);
  return tile ? broadcast(convert(numeric, tile.getElementType()), tile.getShape())
              : convert(numeric, type);
}

Value Emitter::index(const Object &object, StringRef what) {
  if (!object.isNumeric() || object.isTile() || familyOf(dtypeOf(object)) != Family::Integer)
    fail("{0} must be an integer scalar, not {1}", what, describe(object));
  return indices(object, what);
}

Value Emitter::indices(const Object &object, StringRef what) {
  if (!object.isNumeric() || familyOf(dtypeOf(object)) != Family::Integer)
    fail("{0} must be an integer scalar or tile, not {1}", what, describe(object));
  if (dtypeOf(object).isInteger(64))
    fail("{0} has 32 bits; narrow this i64 with .to(i32)", what);
  return convert(object, getI32Type());
}

} // namespace kiln::frontend
