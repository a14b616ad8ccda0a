#include "compiler/Lockstep/Crews/Crews.h"

#include "compiler/Targets/Nvidia/Machine.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lockstep {
namespace {

/// A lane's registers of a matrix, by row and column.
class Held {
public:
  Held(RankedTensorType type, Registers elements)
      : columns(static_cast<int>(spreadOf(type, 1).registerOffsets().size())),
        rows(registersOf(type) / columns), elements(std::move(elements)) {}
  Held(Emitter &e, Value tile) : Held(tile::typeOf(tile), e.registers(tile)) {}

  Value &at(int row, int column) { return elements[row * columns + column]; }

  int columns, rows;
  Registers elements;
};

/// Rows are padded by a chunk, so that they start in different banks.
int pitchOf(tile::PoolOp op) {
  RankedTensorType type = op.getSource().getType();
  return static_cast<int>(llvm::alignTo(type.getShape().back() * bytesOf(type), kChunkBytes)) +
         kChunkBytes;
}

/// Where each of this lane's runs of a pooled tile starts.
SmallVector<Int> runsAt(Emitter &e, RankedTensorType tile, Int address, int pitch) {
  SpreadAttr columns = spreadOf(tile, tile.getRank() - 1);
  address = address + e.firstPosition(columns) * bytesOf(tile);
  SmallVector<Int> starts;
  for (Int row : tile.getRank() == 2 ? e.positions(spreadOf(tile, 0)) : SmallVector{e.constant(0)})
    for (int across : columns.registerOffsets())
      if (across % runOf(e, tile) == 0)
        starts.push_back(address + row * pitch + across * bytesOf(tile));
  return starts;
}

} // namespace

void lower(Emitter &e, tile::DotOp op) {
  Held lhs(e, op.getLhs()), rhs(e, op.getRhs());
  Value zero = arith::ConstantOp::create(e.b, e.b.getF32FloatAttr(0));
  Held sums(op.getType(),
            op.getAcc() ? e.registers(op.getAcc()) : Registers(registersOf(op.getType()), zero));
  const int inWord = 4 / bytesOf(op.getLhs().getType());

  for (int depth = 0; depth < lhs.columns; depth += 2 * inWord) {
    auto word = [&](int half, function_ref<Value(int)> element) {
      int first = depth + half * inWord;
      return packAll(e.b, llvm::map_to_vector(llvm::seq(first, first + inWord), element));
    };
    for (int column = 0; column < sums.columns; column += 2) {
      auto tall = llvm::map_to_vector(llvm::seq(4), [&](int index) {
        return word(index / 2, [&](int at) { return rhs.at(at, column + index % 2); });
      });
      for (int row = 0; row < lhs.rows; ++row) {
        auto narrow = llvm::map_to_vector(llvm::seq(2), [&](int half) {
          return word(half, [&](int at) { return lhs.at(row, at); });
        });
        auto places = llvm::map_to_vector(llvm::seq(4), [&](int index) {
          return &sums.at(2 * row + index % 2, column + index / 2);
        });
        Registers before(llvm::make_pointee_range(places));
        Registers after =
            nvidia::multiplyInWarp(e.b, getElementTypeOrSelf(op.getRhs()),
                                   getElementTypeOrSelf(op.getLhs()), tall, narrow, before);
        for (auto [place, sum] : llvm::zip_equal(places, after))
          *place = sum;
      }
    }
  }
  e.define(op, sums.elements);
}

/// Its result has the source's layout, transposed too, so no element leaves its lane.
void lower(Emitter &e, tile::TransposeOp op) {
  Held source(e, op.getSource());
  Registers elements;
  for (int column = 0; column < source.columns; ++column)
    for (int row = 0; row < source.rows; ++row)
      elements.push_back(source.at(row, column));
  e.define(op, elements);
}

int poolBytes(tile::PoolOp op) {
  RankedTensorType type = op.getSource().getType();
  return pitchOf(op) * (type.getRank() == 2 ? static_cast<int>(type.getDimSize(0)) : 1);
}

void lower(Emitter &e, tile::PoolOp op) {
  RankedTensorType whole = op.getSource().getType();
  Registers elements = e.registers(op.getSource());
  size_t run = runOf(e, whole);
  e.machine.syncWarp();
  for (auto [index, at] : llvm::enumerate(runsAt(e, whole, e.sharedBase, pitchOf(op))))
    storeShared(e.b, packAll(e.b, ValueRange(elements).slice(index * run, run)), at);
  e.machine.syncBlock();

  for (auto [giver, part] : llvm::enumerate(op.getParts())) {
    RankedTensorType type = tile::typeOf(part);
    Int address = e.blockShared + giver * e.memberBytes();
    if (type.getRank() == 2)
      address = address + e.member * (type.getDimSize(1) * bytesOf(type));
    Type bits = e.b.getIntegerType(runOf(e, type) * type.getElementTypeBitWidth());
    Registers taken;
    for (Int at : runsAt(e, type, address, pitchOf(op)))
      llvm::append_range(taken, unpackAll(e.b, loadShared(e.b, bits, at), type.getElementType()));
    e.define(part, taken);
  }
  e.machine.syncBlock();
}

} // namespace kiln::lockstep
