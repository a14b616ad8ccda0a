// AMD's CDNA 2, 3 and 4. Fills pass through registers, and an MFMA gives 16 x 16 results.
//
// Each dot is computed transposed: its right operand is the MFMA's A, and its left one B. Lane
// `16 * q + i` then holds row i both of the left operand and of the result, so a result feeds
// the next dot from its registers. Two MFMAs take the even and the odd ones of 32 columns, which
// leaves the lane columns 8q to 8q + 7: those that it needs of a left operand, 16 bytes in memory.

#include "compiler/Lockstep/Lowering/Emitter.h"
#include "compiler/Targets/CDNA/Machine.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lockstep {
namespace {

constexpr int kStep = 32; ///< Of columns, and of depth.
constexpr int kRun = 8;   ///< What a lane holds of either.

struct Mfma {
  std::string op, instruction;
  int run; ///< How many elements of each operand a lane gives it.
};

Mfma mfmaFor(const Target &target, Type a, Type b) {
  auto named = [](std::string shape, int run) {
    std::string instruction = "v_mfma_f32_" + shape;
    llvm::replace(instruction, '.', '_');
    return Mfma{shape, instruction, run};
  };
  auto kind = [](Type fp8) { return tile::spell(fp8) == "e5m2" ? "bf8" : "fp8"; };
  if (tile::isFp8(a))
    return named(std::string("16x16x32.") + kind(a) + "." + kind(b), kRun);
  if (target.name == "gfx950")
    return named("16x16x32." + tile::spell(a), kRun);
  Mfma mfma = named(a.isF16() ? "16x16x16f16" : "16x16x16bf16.1k", kRun / 2);
  if (target.name != "gfx90a") // The same instruction, with a tidier name.
    mfma.instruction = "v_mfma_f32_16x16x16_" + tile::spell(a);
  return mfma;
}

class CdnaEmitter final : public Emitter {
public:
  using Emitter::Emitter;

  /// Gives each piece's data, its place and whether it is this thread's.
  Registers startCopies(Value view, ArrayRef<Piece> pieces, int bytes) override {
    auto type = cast<tile::ViewType>(view.getType());
    int size = bytesOf(type.getElementType());
    auto load = [&](bool hasStubs) {
      return llvm::map_to_vector(pieces, [&](const Piece &piece) {
        Type whole = b.getIntegerType(8 * bytes);
        return hasStubs ? loadElements(piece, whole, size)
                        : machine.load(whole, piece.from, !piece.valid.equals(0) & piece.isOwn);
      });
    };
    Int areWhole =
        (extentOf(view, static_cast<int>(type.getRank()) - 1) % (bytes / size)).equals(0);
    Registers data =
        bytes == size
            ? load(false)
            : emitChoice(*this, areWhole, [&] { return load(false); }, [&] { return load(true); });
    Registers started;
    for (auto [piece, loaded] : llvm::zip_equal(pieces, data))
      started.append({loaded, piece.to, piece.isOwn});
    return started;
  }

  void finishCopies(ValueRange started) override {
    for (; !started.empty(); started = started.drop_front(3))
      amd::onlyIf(b, {b, started[2]}, [&] { storeShared(b, started[0], {b, started[1]}); });
  }

  Registers leftOperand(MmaOp op, int strip, int depth) override {
    RankedTensorType tile = tileOf(op.getLhs());
    if (!tile::isTile(op.getLhs()))
      return readRun(op.getLhs(), firstRow(op) + lane % 16, strip * kWarpgroupRows, depth);
    Registers elements = registers(op.getLhs());
    return ValueRange(elements).slice((strip * tile.getDimSize(1) + depth) / kStep * kRun, kRun);
  }

  /// A run of depth for column 2i, and one for 2i + 1.
  Registers rightOperand(MmaOp op, int column, int depth) override {
    if (op.getRhsTransposed()) {
      Registers runs = readRun(op.getRhs(), lane % 16 * 2, column, depth);
      llvm::append_range(runs, readRun(op.getRhs(), lane % 16 * 2, column + 1, depth));
      return runs;
    }
    RankedTensorType tile = tileOf(op.getRhs());
    Buffer buffer(*this, tile, integer(op.getRhs()), lane / 16 * kRun, lane % 16 * 2);
    Registers runs(size_t{2} * kRun);
    for (int row = 0; row < kRun; ++row) {
      Registers pair = read(tile, 2, buffer.at(depth + row, column));
      runs[row] = pair[0], runs[kRun + row] = pair[1];
    }
    return runs;
  }

  Registers multiply(MmaOp op, ValueRange left, ValueRange right, ValueRange sums) override {
    Type element = tileOf(op.getRhs()).getElementType();
    Mfma mfma = mfmaFor(Target::of(op), element, tileOf(op.getLhs()).getElementType());
    auto operand = [&](ValueRange elements) -> Value {
      Value bits = packAll(b, elements);
      if (tile::isFp8(element))
        return bits;
      Type each = element.isBF16() && mfma.run < kRun ? b.getI16Type() : element;
      return LLVM::BitcastOp::create(b, VectorType::get(mfma.run, each), bits);
    };

    Registers results(sums);
    auto four = VectorType::get(4, b.getF32Type());
    for (int parity : {0, 1}) {
      Value sum = LLVM::PoisonOp::create(b, four), none = constant(0);
      for (int index = 0; index < 4; ++index)
        sum = LLVM::InsertElementOp::create(b, sum, sums[2 * index + parity], constant(index));
      for (int first = 0; first < kRun; first += mfma.run) {
        Value a = operand(right.slice(parity * kRun + first, mfma.run));
        NamedAttribute name(kInstructionAttr, b.getStringAttr(mfma.instruction));
        sum = b.create(b.getLoc(), b.getStringAttr("rocdl.mfma.f32." + mfma.op),
                       {a, operand(left.slice(first, mfma.run)), sum, none, none, none}, four, name)
                  ->getResult(0);
      }
      for (int index = 0; index < 4; ++index)
        results[2 * index + parity] = LLVM::ExtractElementOp::create(b, sum, constant(index));
    }
    return results;
  }

private:
  Registers read(RankedTensorType tile, int count, Int address) {
    Type bits = b.getIntegerType(count * tile.getElementTypeBitWidth());
    return unpackAll(b, loadShared(b, bits, address), tile.getElementType());
  }

  Registers readRun(Value buffer, Int row, int down, int depth) {
    RankedTensorType tile = tileOf(buffer);
    return read(tile, kRun,
                Buffer(*this, tile, integer(buffer), row, lane / 16 * kRun).at(down, depth));
  }

  /// For a view that ends within a piece, where a whole load would pass its end.
  Value loadElements(const Piece &piece, Type whole, int size) {
    auto step = [&](OpBuilder &, Location, Value at, ValueRange before) {
      Value element =
          machine.load(b.getIntegerType(8 * size), piece.from + Int(b, at).toI64(), piece.isOwn);
      Value shift = b.createOrFold<arith::ExtUIOp>(whole, Int(b, at) * 8);
      Int wide(b, arith::ExtUIOp::create(b, whole, element));
      scf::YieldOp::create(b, Value(wide.apply<arith::ShLIOp>(shift) | before[0]));
    };
    Value zero = Int(b, 0, whole.getIntOrFloatBitWidth());
    return scf::ForOp::create(b, constant(0), piece.valid, constant(size), zero, step).getResult(0);
  }
};

class Cdna final : public Hardware {
  SmallVector<Digit> stripDigits() const override { return {{16, 1}}; }
  SmallVector<Digit> columnDigits() const override { return {{4, 16}, {kRun}}; }
  int columnStep() const override { return kStep; }
  int depthStep(int) const override { return kStep; }
  bool reordersFp8() const override { return false; }
  int pieceBytes(int elementBytes) const override {
    return std::min(kRun * elementBytes, kChunkBytes);
  }

  /// The lanes that read together take every other row, or every row, or rows 8 apart.
  int swizzle(int rowBit, int panelRowBytes, int elementBytes) const override {
    if (rowBit == 0)
      return panelRowBytes == kLineBytes ? kLineBytes / 2 : 0;
    return (pieceBytes(elementBytes) << (rowBit - 1)) % kLineBytes;
  }

  std::unique_ptr<Machine> machine(ImplicitLocOpBuilder &b) const override {
    return amd::makeMachine(b);
  }

  std::unique_ptr<Emitter> emitter(Machine &machine, func::FuncOp kernel) const override {
    return std::make_unique<CdnaEmitter>(machine, kernel);
  }
};

} // namespace

const Hardware &cdna() {
  static const Cdna hardware;
  return hardware;
}

} // namespace kiln::lockstep
