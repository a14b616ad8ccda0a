#include "compiler/Lanes/Registers.h"

#include "compiler/Dialect/Pipe/Pipe.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace kiln::lanes {

Type heldAs(Type element) {
  return tile::isFp8(element) ? IntegerType::get(element.getContext(), 8) : element;
}

/// The register that `unpack` took `value` from, if it was at this position there.
static Value sourcePair(Value value, int64_t position) {
  auto extract = value.getDefiningOp<LLVM::ExtractElementOp>();
  if (!extract || getConstantIntValue(extract.getPosition()) != position)
    return {};
  auto cast = extract.getVector().getDefiningOp<LLVM::BitcastOp>();
  return cast ? cast.getArg() : Value();
}

Value pack(ImplicitLocOpBuilder &b, Value low, Value high) {
  if (Value pair = sourcePair(low, 0); pair && pair == sourcePair(high, 1))
    return pair;
  Value vector = LLVM::PoisonOp::create(b, VectorType::get(2, low.getType()));
  vector = LLVM::InsertElementOp::create(b, vector, low, Int(b, 0));
  vector = LLVM::InsertElementOp::create(b, vector, high, Int(b, 1));
  Type wide = b.getIntegerType(2 * low.getType().getIntOrFloatBitWidth());
  return LLVM::BitcastOp::create(b, wide, vector);
}

Registers unpack(ImplicitLocOpBuilder &b, Value pair, Type element) {
  Value vector = LLVM::BitcastOp::create(b, VectorType::get(2, element), pair);
  return {LLVM::ExtractElementOp::create(b, vector, Int(b, 0)),
          LLVM::ExtractElementOp::create(b, vector, Int(b, 1))};
}

Value widenInPair(ImplicitLocOpBuilder &b, Value number) {
  Value low = sourcePair(number, 0), high = sourcePair(number, 1);
  if (!number.getType().isBF16() || (!low && !high))
    return arith::ExtFOp::create(b, b.getF32Type(), number);
  Int bits = low ? Int(b, low).apply<arith::ShLIOp>(16) : Int(b, high) & -0x10000;
  return arith::BitcastOp::create(b, b.getF32Type(), Value(bits));
}

Value packAll(ImplicitLocOpBuilder &b, ValueRange elements) {
  if (elements.size() == 1)
    return elements.front();
  Value low = packAll(b, elements.take_front(elements.size() / 2));
  return pack(b, low, packAll(b, elements.take_back(elements.size() / 2)));
}

Registers unpackAll(ImplicitLocOpBuilder &b, Value packed, Type element) {
  unsigned half = packed.getType().getIntOrFloatBitWidth() / 2;
  if (half < element.getIntOrFloatBitWidth())
    return {b.createOrFold<arith::BitcastOp>(heldAs(element), packed)};
  if (half == element.getIntOrFloatBitWidth())
    return unpack(b, packed, heldAs(element));
  Registers elements;
  for (Value part : unpack(b, packed, b.getIntegerType(half)))
    llvm::append_range(elements, unpackAll(b, part, element));
  return elements;
}

Value byWords(ImplicitLocOpBuilder &b, Value value, function_ref<Value(Value)> move) {
  if (value.getType().isInteger(64)) {
    Registers words = unpack(b, value, b.getI32Type());
    Value low = move(words[0]);
    return pack(b, low, move(words[1]));
  }
  if (value.getType().isInteger(1))
    return !Int(b, move(arith::ExtUIOp::create(b, b.getI32Type(), value))).equals(0);
  return move(value);
}

Value sharedPointer(ImplicitLocOpBuilder &b, Int address) {
  auto type = LLVM::LLVMPointerType::get(b.getContext(), kSharedSpace);
  return LLVM::IntToPtrOp::create(b, type, Value(address));
}

Value loadShared(ImplicitLocOpBuilder &b, Type type, Int address) {
  return LLVM::LoadOp::create(b, heldAs(type), sharedPointer(b, address), pipe::bytesOf(type));
}

void storeShared(ImplicitLocOpBuilder &b, Value value, Int address) {
  LLVM::StoreOp::create(b, value, sharedPointer(b, address), pipe::bytesOf(value.getType()));
}

} // namespace kiln::lanes
