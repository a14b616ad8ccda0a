// Dots on the tensor cores.

#include "compiler/Targets/Hopper/Lowering/Emitter.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::hopper {
namespace {

/// A dot's operand in shared memory, as wgmma's descriptors see it. All sizes count 16 bytes.
///
///     bits   0..13     16..29              32..45                  62..63
///            address   from panel to panel from 8 rows to the next swizzle
class SharedOperand {
public:
  /// `depthIsRows` says whether the dot sums down the stored rows, or else along them. This
  /// warpgroup's part starts `skip` times `step` rows or columns of the result in.
  SharedOperand(Emitter &e, Value tile, bool depthIsRows, Int skip, int step)
      : e(e), format(tileOf(tile)), depthIsRows(depthIsRows),
        low(((e.integer(tile) & kAddressMask) >> 4) + skip * (offsetOf(step, 0) >> 4) +
            (format.panelBytes() >> 4 << 16)) {}

  /// The descriptor of the part that starts `across` rows or columns of the result in, at `depth`.
  Value at(int across, int depth) const {
    int swizzle = llvm::Log2_32(256 / format.panelRowBytes); // 128 bytes is 1, 64 is 2, 32 is 3.
    uint32_t high = 8 * format.panelRowBytes >> 4 | static_cast<uint32_t>(swizzle) << 30;
    return pack(e.b, low + (offsetOf(across, depth) >> 4), e.constant(static_cast<int32_t>(high)));
  }

private:
  static constexpr int kAddressMask = 0x3FFFF;

  int offsetOf(int across, int depth) const {
    auto [row, column] = depthIsRows ? std::pair(depth, across) : std::pair(across, depth);
    return row * format.panelRowBytes + format.offsetOfColumn(column);
  }

  Emitter &e;
  SharedFormat format;
  bool depthIsRows;
  Int low;
};

/// A strip is two rows of a thread's registers. wgmma takes them interleaved, a pair at a time.
size_t accumulatorIndex(size_t index, size_t rowLength) {
  return index / 2 % 2 * rowLength + index / 4 * 2 + index % 2;
}

/// How many of a matrix's columns each warpgroup holds.
int ownColumns(Value matrix) {
  return 4 * static_cast<int>(spreadOf(tileOf(matrix), 1).registerOffsets().size());
}

/// The columns of a dot that its instructions compute at one time.
struct Part {
  Part(const Emitter &e, MmaOp op, int first) : first(first) {
    auto await = cast<AwaitOp>(*op->user_begin());
    columns = columnsAtOnce(e.kernel, ownColumns(op), !await.getPromotion().empty());
    hasSums = await.getSums() && first + columns == ownColumns(op);
  }

  /// How many registers a thread has for each of its rows. The last two may hold the row's sum.
  size_t rowLength() const { return (columns + (hasSums ? kMmaColumnStep : 0)) / 4; }

  int first, columns;
  bool hasSums;
};

/// One instruction, with `count` results in each thread. With no accumulator it starts from zero.
Registers multiply(Emitter &e, MmaOp op, size_t count, ValueRange acc, ValueRange lhs, Value rhs) {
  bool fromRegisters = lhs.size() > 1;
  std::string transposes; // fp8 has none.
  if (!tile::isFp8(tileOf(op.getRhs()))) {
    if (!fromRegisters)
      transposes = op.getLhsTransposed() ? ", 1" : ", 0";
    transposes += op.getRhsTransposed() ? ", 0" : ", 1";
  }
  std::string text = llvm::formatv(
      "wgmma.mma_async.sync.aligned.m64n{}k{}.f32.{}.{} {}, {}, ${}, {}, 1, 1{};", 2 * count,
      mmaDepth(tileOf(op.getRhs())), tile::spell(tileOf(op.getLhs()).getElementType()),
      tile::spell(tileOf(op.getRhs()).getElementType()), operandList(0, count),
      fromRegisters ? operandList(count, lhs.size()) : "$" + std::to_string(count),
      count + lhs.size(), acc.empty() ? 0 : 1, transposes);

  Registers reads(lhs);
  reads.push_back(rhs);
  SmallVector<Type> fresh(count - acc.size(), e.b.getF32Type());
  return inlinePtx(e.b, text, {.updates = acc, .writes = fresh, .reads = reads});
}

int stripsOf(const Emitter &e, MmaOp op) {
  return static_cast<int>(tileOf(op).getDimSize(0) / kMmaRows / e.split.down);
}

int depthOf(MmaOp op) {
  return static_cast<int>(tileOf(op.getRhs()).getDimSize(op.getRhsTransposed() ? 1 : 0));
}

/// Starts on a part, and gives the registers of a tile of only that. `held` is the left operand, if
/// that is in registers.
Registers start(Emitter &e, MmaOp op, ValueRange held, Part part) {
  const int strips = stripsOf(e, op), depth = mmaDepth(tileOf(op.getRhs())),
            steps = depthOf(op) / depth;
  const size_t rowLength = part.rowLength();
  // ptxas wants each instruction to fit in the registers that a thread starts with.
  constexpr size_t kHalfOfWidest = kMmaMaxColumns / 4;
  const bool fits =
      std::cmp_less_equal(2 * rowLength + kFewestRegisters, RegisterBudget(e.kernel).entry);
  const size_t most = fits ? 2 * rowLength : kHalfOfWidest;

  // ptxas serialises wgmma if anything writes its registers after the fence, even a move.
  std::optional<SharedOperand> lhs;
  if (held.empty())
    lhs.emplace(e, op.getLhs(), op.getLhsTransposed(), e.partDown() * strips, kMmaRows);
  SharedOperand rhs(e, op.getRhs(), !op.getRhsTransposed(), e.partAcross(), ownColumns(op));
  Registers acc = op.getAcc() ? pin(e.b, e.registers(op.getAcc())) : Registers();
  NVVM::WgmmaFenceAlignedOp::create(e.b);

  Registers results(2 * rowLength * strips);
  for (int strip = 0; strip < strips; ++strip) {
    auto inTile = [&](size_t i) { return 2 * rowLength * strip + accumulatorIndex(i, rowLength); };
    for (size_t first = 0; first < 2 * rowLength; first += most) {
      const size_t count = std::min(most, 2 * rowLength - first);
      Registers sums;
      for (size_t index = 0; !acc.empty() && index < count; ++index)
        sums.push_back(acc[inTile(first + index)]);
      for (int step = 0; step < steps; ++step) {
        Registers left = lhs ? Registers{lhs->at(strip * kMmaRows, step * depth)}
                             : Registers(held.slice(4 * size_t(strip * steps + step), 4));
        sums = multiply(e, op, count, sums, left,
                        rhs.at(part.first + 2 * static_cast<int>(first), step * depth));
      }
      for (auto [index, sum] : llvm::enumerate(sums))
        results[inTile(first + index)] = sum;
    }
  }
  NVVM::WgmmaGroupSyncAlignedOp::create(e.b);
  return results;
}

} // namespace

Registers operandAt(Emitter &e, Value tile, int strip, int column) {
  return operandOf(e.b, e.registers(tile), ownColumns(tile), strip, column);
}

Registers leftOperandOf(Emitter &e, MmaOp op) {
  Registers words;
  for (int strip = 0; strip < stripsOf(e, op); ++strip)
    for (int k = 0; k < depthOf(op); k += mmaDepth(tileOf(op.getLhs())))
      llvm::append_range(words, operandAt(e, op.getLhs(), strip, k));
  return words;
}

void lower(Emitter &e, MmaOp op) {
  Registers held = tile::isTile(op.getLhs()) ? pin(e.b, leftOperandOf(e, op)) : Registers();
  Registers results = start(e, op, held, Part(e, op, 0));
  llvm::append_range(results, held);
  e.define(op, results);
}

void lower(Emitter &e, AwaitOp op) {
  MmaOp mma = op.getMma();
  auto since = llvm::make_range(std::next(mma->getIterator()), op->getIterator());
  giveHeadStart(
      e, op, NVVM::WgmmaWaitGroupSyncOp::create(e.b, llvm::count_if(since, llvm::IsaPred<MmaOp>)));
  size_t rows = 2 * static_cast<size_t>(stripsOf(e, mma)), rowLength = ownColumns(mma) / 4;
  Registers pending = e.registers(op.getPending());
  ValueRange held = ValueRange(pending).drop_front(rows * Part(e, mma, 0).rowLength());
  Registers product = ValueRange(pending).drop_back(held.size());

  ValueRange promotion = op.getPromotion();
  Registers factors = promotion.empty() ? Registers() : e.registers(promotion[0]);
  Registers results = promotion.empty() ? Registers(rows * rowLength) : e.registers(promotion[1]);
  Registers sums;
  for (int first = 0; first < ownColumns(mma);) {
    Part part(e, mma, first);
    if (first > 0) {
      results = pin(e.b, results); // Else the last part's registers might still be needed.
      product = start(e, mma, held, part);
      NVVM::WgmmaWaitGroupSyncOp::create(e.b, 0);
    }
    product = pin(e.b, product, held);
    Registers promoted;
    for (size_t row = 0; row < rows; ++row) {
      ArrayRef line = ArrayRef(product).slice(row * part.rowLength(), part.rowLength());
      for (auto [index, element] : llvm::enumerate(line.take_front(part.columns / 4))) {
        size_t at = row * rowLength + first / 4 + index;
        results[at] =
            factors.empty() ? element : math::FmaOp::create(e.b, element, factors[at], results[at]);
        promoted.push_back(results[at]);
      }
      if (part.hasSums)
        sums.push_back(line.back());
    }
    first += part.columns;
    // ptxas would start the next narrow part at once, in registers of its own.
    if (!promotion.empty() && e.kernel->hasAttr(kPromotedColumnsAttr))
      finishHere(e, promoted);
  }
  e.define(op.getResult(), results);
  if (op.getSums())
    e.define(op.getSums(), sums);
}

} // namespace kiln::hopper
