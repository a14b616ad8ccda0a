#include "compiler/Targets/CPU/Buffer.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace kiln::cpu {

Type typeInMemory(Type element) {
  return element.getIntOrFloatBitWidth() <= 8 ? IntegerType::get(element.getContext(), 8) : element;
}

int bytesInMemory(Type element) {
  return static_cast<int>(typeInMemory(element).getIntOrFloatBitWidth() / 8);
}

Term toMemory(Term value) {
  Type element = value.elementType();
  return element.isInteger(1) ? value.to<arith::ExtUIOp>(typeInMemory(element))
                              : value.to<arith::BitcastOp>(typeInMemory(element));
}

Term fromMemory(Term stored, Type element) {
  return element.isInteger(1) ? stored != 0 : stored.to<arith::BitcastOp>(element);
}

Value advance(Value base, Term index, Type element) {
  ImplicitLocOpBuilder &b = index.builder();
  Type result = withElements(Value(index).getType(), base.getType());
  return LLVM::GEPOp::create(b, result, b.getIntegerType(8 * bytesInMemory(element)), base,
                             ValueRange{index});
}

int64_t Buffer::rowStride(RankedTensorType tile, int lanes) {
  return static_cast<int64_t>(llvm::alignTo(widthOf(tile), lanes));
}

int64_t Buffer::bytes(RankedTensorType tile, int lanes) {
  return heightOf(tile) * rowStride(tile, lanes) * bytesInMemory(tile.getElementType());
}

Value Buffer::addressOf(Term row, Term column) const {
  return advance(address, row * rowStride(tile, lanes) + column, tile.getElementType());
}

Term Buffer::load(Type type, Term row, Term column) const {
  ImplicitLocOpBuilder &b = row.builder();
  return fromMemory({b, LLVM::LoadOp::create(b, type, addressOf(row, column))},
                    tile.getElementType());
}

Term Buffer::loadVector(Term row, Term column) const {
  return load(VectorType::get(lanes, typeInMemory(tile.getElementType())), row, column);
}

Term Buffer::loadScalar(Term row, Term column) const {
  return load(typeInMemory(tile.getElementType()), row, column);
}

void Buffer::store(Term scalarOrVector, Term row, Term column) const {
  LLVM::StoreOp::create(row.builder(), toMemory(scalarOrVector), addressOf(row, column));
}

} // namespace kiln::cpu
