#include "compiler/Targets/CPU/Matrices.h"

#include <bit>
#include <numeric>

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace kiln::cpu {

namespace {

/// The block of a dot's result that stays in registers, beside a row of `rhs` and one factor.
struct Patch {
  Patch(int64_t height, const Processor &processor)
      : down(llvm::divideCeilSigned(height, kMostRows)), rows(llvm::divideCeilSigned(height, down)),
        columns(processor.lanes *
                std::bit_floor((processor.registers - 1U) / static_cast<unsigned>(rows + 1))) {}

  static constexpr int64_t kMostRows = 6;
  int64_t down; ///< How many cover the height.
  int64_t rows, columns;
};

} // namespace

int64_t stepsOf(DotOp dot, const Processor &processor) {
  RankedTensorType result = dot.getType();
  const int64_t lanes = processor.lanes;
  if (dot.getTransposed())
    return result.getNumElements() / lanes * (widthOf(dot.getLhs().getType()) / lanes);
  const Patch patch(heightOf(result), processor);
  return llvm::divideCeilSigned(widthOf(result), patch.columns) * patch.down *
         widthOf(dot.getLhs().getType());
}

static Value multiplyAdd(ImplicitLocOpBuilder &b, Value lhs, Value rhs, Value sum) {
  if (lhs.getType() == sum.getType())
    return vector::FMAOp::create(b, lhs, rhs, sum);
  Type halves =
      VectorType::get(2 * cast<VectorType>(sum.getType()).getNumElements(), b.getBF16Type());
  Value left = LLVM::BitcastOp::create(b, halves, lhs),
        right = LLVM::BitcastOp::create(b, halves, rhs);
  return LLVM::CallIntrinsicOp::create(b, sum.getType(),
                                       b.getStringAttr("llvm.x86.avx512bf16.dpbf16ps.512"),
                                       ValueRange{sum, left, right})
      .getResult(0);
}

// A block of the result stays in registers while the whole depth is summed. Each step loads one row
// of `rhs` and adds it to every row of the block, times that row's element of `lhs`:
//
//                   r0    r1      <- a row of rhs: two registers of 16, or four of 32
//        lhs  a0  [ a0r0  a0r1 ]
//             ..  [  ..    ..  ]     six rows: 12 or 24 sums, enough to hide an FMA's latency
//             a5  [ a5r0  a5r1 ]
//
// Blocks go down before they go across, so that their columns of `rhs` stay in the nearest cache.
void emitDot(ImplicitLocOpBuilder &b, const Processor &processor, const Buffer &lhs,
             const Buffer &rhs, const std::optional<Buffer> &addend, const Buffer &result,
             Span wanted, function_ref<void(Term step)> beside) {
  const int64_t lanes = processor.lanes;
  const Patch patch(result.height(), processor);
  const auto type = VectorType::get(lanes, b.getF32Type());

  auto emitBlock = [&](Term top, int64_t rows, Term left, int64_t vectors) {
    auto rowOf = [&](int64_t sum) { return top + sum / vectors; };
    auto columnOf = [&](int64_t sum) { return left + sum % vectors * lanes; };

    Values sums(rows * vectors, constant(b, type, 0));
    sums = accumulate(b, lhs.width(), 1, sums, [&](Term depth, ValueRange partial) {
      if (beside)
        beside((left / patch.columns * patch.down + top / patch.rows) * lhs.width() + depth);
      Values across, next;
      for (int64_t vector : llvm::seq(vectors))
        across.push_back(rhs.loadVector(depth, columnOf(vector)));
      for (int64_t row : llvm::seq(rows)) {
        Value factor = vector::BroadcastOp::create(b, VectorType::get(lanes, lhs.element()),
                                                   lhs.loadScalar(top + row, depth));
        for (Value vector : across)
          next.push_back(multiplyAdd(b, factor, vector, partial[next.size()]));
      }
      return next;
    });
    // The addend comes last, since a large one would swallow small products one at a time.
    for (int64_t sum : llvm::seq(rows * vectors)) {
      Term total{b, sums[sum]};
      result.store(addend ? total + addend->loadVector(rowOf(sum), columnOf(sum)) : total,
                   rowOf(sum), columnOf(sum));
    }
  };

  forEachBlock(b, result.width(), patch.columns, [&](Term left, int64_t columns) {
    forEachBlock(b, result.height(), patch.rows, [&](Term top, int64_t rows) {
      onlyIf((top < wanted.end) & (top + rows > wanted.first),
             [&] { emitBlock(top, rows, left, llvm::divideCeilSigned(columns, lanes)); });
    });
  });
}

bool multipliesByRows(RankedTensorType lhs, RankedTensorType result, const Processor &processor) {
  constexpr int64_t kMostRows = 8;
  const int64_t lanes = processor.lanes;
  // For each vector of the result, summing lanes takes about half the steps of one square's turn.
  return widthOf(lhs) % lanes == 0 && widthOf(result) % lanes == 0 &&
         heightOf(lhs) <= std::min(kMostRows, 2 * widthOf(lhs) / lanes);
}

/// Lane n of the result is the sum of the lanes of `vectors[n]`. Each round adds neighbours, and
/// packs the sums of two vectors into one.
static Value sumLanes(ImplicitLocOpBuilder &b, Values vectors) {
  SmallVector<int64_t> evens, odds;
  for (int64_t lane : llvm::seq(std::ssize(vectors)))
    evens.push_back(2 * lane), odds.push_back(2 * lane + 1);
  for (size_t next = 0; next + 1 < vectors.size(); next += 2) {
    Term first(b, vector::ShuffleOp::create(b, vectors[next], vectors[next + 1], evens));
    Value second = vector::ShuffleOp::create(b, vectors[next], vectors[next + 1], odds);
    vectors.push_back(first + second);
  }
  return vectors.back();
}

// Each element of a block has a whole register, which sums along the depth. A block has as many
// elements as a register has lanes, so that their totals end up side by side.
void emitDotByRows(ImplicitLocOpBuilder &b, const Processor &processor, const Buffer &lhs,
                   const Buffer &rhs, const std::optional<Buffer> &addend, const Buffer &result,
                   function_ref<void(Term step)> beside) {
  const int64_t lanes = processor.lanes, rows = std::gcd(result.height(), int64_t{4}),
                columns = lanes / rows;
  auto emitBlock = [&](Term top, Term left) {
    Values sums(lanes, constant(b, VectorType::get(lanes, b.getF32Type()), 0));
    sums = accumulate(b, lhs.width(), lanes, sums, [&](Term depth, ValueRange partial) {
      if (beside) {
        Term block = left / columns * (result.height() / rows) + top / rows;
        beside((block * lhs.width() + depth) / lanes);
      }
      Values across, next;
      for (int64_t column : llvm::seq(columns))
        across.push_back(rhs.loadVector(left + column, depth));
      for (int64_t row : llvm::seq(rows)) {
        Value factor = lhs.loadVector(top + row, depth);
        for (Value vector : across)
          next.push_back(multiplyAdd(b, factor, vector, partial[next.size()]));
      }
      return next;
    });
    Value totals = sumLanes(b, sums);
    for (int64_t row : llvm::seq(rows)) {
      auto own = llvm::to_vector(llvm::seq(row * columns, (row + 1) * columns));
      result.store({b, vector::ShuffleOp::create(b, totals, totals, own)}, top + row, left);
    }
  };

  forEach(b, result.width(), columns, [&](Term left) {
    forEach(b, result.height(), rows, [&](Term top) { emitBlock(top, left); });
  });
  if (!addend)
    return;
  forEach(b, result.height(), 1, [&](Term row) {
    forEach(b, result.width(), lanes, [&](Term column) {
      result.store(result.loadVector(row, column) + addend->loadVector(row, column), row, column);
    });
  });
}

// Interleaving the upper half of a square's rows with the lower half moves the top bit of each
// element's row to the bottom of its column, and the other way round. After as many rounds as a
// lane's number has bits, rows and columns have changed places:
//
//   a b c d      a i b j      a e i m
//   e f g h  ->  c k d l  ->  b f j n
//   i j k l      e m f n      c g k o
//   m n o p      g o h p      d h l p
static Values transposeSquare(ImplicitLocOpBuilder &b, Values rows) {
  const int64_t size = std::ssize(rows), half = size / 2;
  for (int64_t round = 1; round < size; round *= 2) {
    Values next;
    for (int64_t row : llvm::seq(size)) {
      SmallVector<int64_t> picks;
      for (int64_t lane : llvm::seq(size))
        picks.push_back(row % 2 * half + lane / 2 + lane % 2 * size);
      next.push_back(vector::ShuffleOp::create(b, rows[row / 2], rows[row / 2 + half], picks));
    }
    rows = next;
  }
  return rows;
}

void emitTranspose(ImplicitLocOpBuilder &b, int lanes, const Buffer &source, const Buffer &result) {
  forEachBlock(b, source.height(), lanes, [&](Term top, int64_t rows) {
    forEachBlock(b, source.width(), lanes, [&](Term left, int64_t columns) {
      Values square;
      for (int64_t row : llvm::seq(rows))
        square.push_back(source.loadVector(top + row, left));
      square.resize(lanes, square.front()); // These end up in the result's padding.
      square = transposeSquare(b, square);
      for (int64_t column : llvm::seq(columns))
        result.store({b, square[column]}, left + column, top);
    });
  });
}

void emitWindow(ImplicitLocOpBuilder &b, const Buffer &source, ArrayRef<int32_t> origin,
                const Buffer &result) {
  forEach(b, result.height(), 1, [&](Term row) {
    Term from = (row + origin[0]).apply<arith::RemUIOp>(source.height());
    forEach(b, result.width(), 1, [&](Term column) {
      Term across = (column + origin[1]).apply<arith::RemUIOp>(source.width());
      result.store(source.loadScalar(from, across), row, column);
    });
  });
}

} // namespace kiln::cpu
