// sm_80 and its successors: `cp.async` fills rings, `ldmatrix` reads them, and `mma.sync`
// multiplies 16 rows of 32 bytes by 8 columns.

#include "compiler/Lockstep/Lowering/Emitter.h"
#include "compiler/Targets/Nvidia/Machine.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace kiln::nvidia;
using namespace kiln::pipe;

namespace kiln::lockstep {
namespace {

constexpr int kDepthBytes = 32;

class AmpereEmitter final : public Emitter {
public:
  AmpereEmitter(Machine &machine, func::FuncOp kernel) : Emitter(machine, kernel) {
    if (auto residents = kernel->getAttrOfType<IntegerAttr>(kResidentsAttr)) {
      function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(), residents);
      // Shared memory that is never used keeps one more block out.
      int64_t part = (Target::of(kernel).sharedKiB + 1) / (residents.getInt() + 1);
      launch.sharedBytes = std::max<int64_t>(launch.sharedBytes, part * 1024);
    }
    launch.startsEarly = Target::of(kernel).architecture == Architecture::Hopper;
    if (launch.startsEarly) {
      touchArguments();
      awaitPreviousKernel(b);
      allowNextKernel(b);
    }
  }

  Registers startCopies(Value view, ArrayRef<Piece> pieces, int bytes) override {
    Value policy = scheduled(view, kReadOnceAttr) ? evictFirst(b) : Value();
    // Only whole chunks can bypass the L1 cache. Where rows do not fill their lines, the rest is a
    // neighbour's, and memory is much faster if the L2 cache fetches both at once.
    std::string text =
        llvm::formatv("@$0 cp.async.{}.shared.global{}.L2::128B [$1], [$2], {}, $3{};",
                      bytes == kChunkBytes ? "cg" : "ca", policy ? ".L2::cache_hint" : "", bytes,
                      policy ? ", $4" : "");
    for (const Piece &piece : pieces) {
      // As a predicate, the last operand says whether to read nothing.
      Int last = Value(piece.valid).getType().isInteger(1) ? !piece.valid : piece.valid;
      Registers reads{piece.isOwn, piece.to, piece.from, last};
      if (policy)
        reads.push_back(policy);
      inlinePtx(b, text, {.reads = reads});
    }
    return {};
  }

  void finishCopies(ValueRange) override { awaitChunkLoads(b); }

  Registers leftOperand(MmaOp op, int strip, int depth) override {
    RankedTensorType tile = tileOf(op.getLhs());
    if (tile::isTile(op.getLhs()))
      return operandOf(b, registers(op.getLhs()), static_cast<int>(tile.getDimSize(1)), strip,
                       depth);
    Buffer buffer(*this, tile, integer(op.getLhs()), firstRow(op) + lane % 16,
                  lane / 16 * (kChunkBytes / bytesOf(tile)));
    return loadMatrices(b, buffer.at(strip * kWarpgroupRows, depth), /*transposed=*/false);
  }

  /// Two registers for the first 8 columns, and two for the next.
  Registers rightOperand(MmaOp op, int column, int depth) override {
    RankedTensorType tile = tileOf(op.getRhs());
    auto from = [&](Int down, Int across) {
      return Buffer(*this, tile, integer(op.getRhs()), down, across);
    };
    if (op.getRhsTransposed()) {
      Buffer buffer = from(lane / 16 * 8 + lane % 8, lane / 8 % 2 * (kChunkBytes / bytesOf(tile)));
      return loadMatrices(b, buffer.at(column, depth), /*transposed=*/false);
    }
    if (!tile::isFp8(tile))
      return loadMatrices(b, from(lane % 16, lane / 16 * 8).at(depth, column), /*transposed=*/true);
    return sortBytes(
        loadMatrices(b, from(lane, constant(0)).at(depth, column), /*transposed=*/true));
  }

  Registers multiply(MmaOp op, ValueRange left, ValueRange right, ValueRange sums) override {
    Type leftType = tileOf(op.getLhs()).getElementType();
    Type rightType = tileOf(op.getRhs()).getElementType();
    Registers results(sums);
    for (size_t half : {0, 2}) {
      std::array places{half, half + 1, half + 4, half + 5};
      auto before = llvm::map_to_vector(places, [&](size_t place) { return sums[place]; });
      for (auto [place, sum] : llvm::zip_equal(
               places, multiplyInWarp(b, leftType, rightType, left, right.slice(half, 2), before)))
        results[place] = sum;
    }
    return results;
  }

private:
  /// Brings them all into the constant cache, where each line would later cost a wait. The barrier
  /// is harmless, and gives ptxas a reason to load them.
  void touchArguments() {
    constexpr int kConstantLineBytes = 64, kUnlikely = 0x6B696C6E;
    Int mixed = constant(0);
    for (int offset = 0; offset < launch.argumentBytes; offset += kConstantLineBytes)
      mixed = mixed ^ Int(b, arguments.scalar({.offset = offset}, b.getI32Type()));
    emitIf(*this, mixed.equals(kUnlikely), [&] { machine.syncBlock(); });
  }

  /// ldmatrix transposes pairs of bytes. So two words of lane `4 * g + t` hold four rows, the ones
  /// that it holds of a left operand, but of columns 2g and 2g + 1, where it needs g and g + 8. In
  /// each of two shuffles, half of the lanes offer their even column and half their odd one.
  Registers sortBytes(ValueRange words) {
    constexpr int kEven = 0x6420, kOdd = 0x7531;
    Int offer = (lane < 16).select(constant(kEven), kOdd);
    Int source = lane / 4 % 2 * 16 + lane / 8 * 4 + lane % 4, isEven = (lane / 4 % 2).equals(0);
    Registers sorted(4);
    for (size_t half : {0, 1}) {
      ValueRange pair = words.slice(2 * half, 2);
      Int first(b, readLane(b, pickBytes(b, pair, offer), source));
      Int second(b, readLane(b, pickBytes(b, pair, offer ^ (kEven ^ kOdd)), source ^ 16));
      sorted[half] = isEven.select(first, second);
      sorted[half + 2] = isEven.select(second, first);
    }
    return sorted;
  }
};

class Ampere final : public Hardware {
  SmallVector<Digit> stripDigits() const override { return {{2}, {8, 4}}; }
  SmallVector<Digit> columnDigits() const override { return {{4, 1}, {2}}; }
  int columnStep() const override { return 16; }
  int depthStep(int elementBytes) const override { return kDepthBytes / elementBytes; }
  bool reordersFp8() const override { return true; }
  int pieceBytes(int) const override { return kChunkBytes; }

  /// ldmatrix reads one chunk from each of 8 successive rows.
  int swizzle(int rowBit, int panelRowBytes, int) const override {
    return (panelRowBytes << rowBit) / kLineBytes * kChunkBytes % panelRowBytes;
  }

  std::unique_ptr<Machine> machine(ImplicitLocOpBuilder &b) const override {
    return std::make_unique<PtxMachine>(b);
  }

  std::unique_ptr<Emitter> emitter(Machine &machine, func::FuncOp kernel) const override {
    return std::make_unique<AmpereEmitter>(machine, kernel);
  }
};

} // namespace

const Hardware &ampere() {
  static const Ampere hardware;
  return hardware;
}

} // namespace kiln::lockstep
