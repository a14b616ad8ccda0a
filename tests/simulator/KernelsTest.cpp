// Kernels other than attention. Their inputs are small whole numbers, so results are exact.

#include <fmt/core.h>

#include "tests/simulator/Checks.h"

namespace kiln::simulator {
namespace {

class Kernels : public Simulated {};

/// The same numbers, as a batch of one.
Array batchOf(Array array) {
  array.shape.insert(array.shape.begin(), 1);
  return array;
}

TEST_F(Kernels, Matmul) {
  expectRight(Matmul(1, 1, 1));
  expectRight(Matmul(300, 259, 321));
  expectRight(Matmul(5, 7, 0));
}

TEST_F(Kernels, MatmulUnderOtherSchedules) {
  expectRight(Matmul(200, 136, 200, R"({"BLOCK_N": 64})", R"({"warpgroups": 1})"));
  expectRight(Matmul(400, 136, 200, R"({"BLOCK_M": 192, "BLOCK_N": 128})",
                     R"({"warpgroups": 3, "rings": {"a": 1, "b": 3}, "turns": true})"));
  expectRight(Matmul(300, 136, 200, R"({"BLOCK_M": 256, "BLOCK_N": 64})",
                     R"({"warpgroups": 4, "dot_stages": [1], "strided_tickets": true})"));
}

TEST_F(Kernels, MatmulWithNarrowSwizzles) {
  expectRight(Matmul(130, 200, 104, R"({"BLOCK_N": 96, "BLOCK_K": 32})"));
  expectRight(Matmul(130, 200, 104, R"({"BLOCK_N": 80, "BLOCK_K": 48})"));
}

TEST_F(Kernels, Backward) { expectRight(Backward(300, 400)); }

TEST_F(Kernels, Transpose) {
  expectRight(Transpose(KILN_DTYPE_F32));
  expectRight(Transpose(KILN_DTYPE_F16));
}

TEST_F(Kernels, DotOperands) {
  const auto apply = [](std::string_view hook, Array x) {
    for (double &value : x.values)
      value += hook.starts_with("computed");
    return hook.ends_with("transposed") ? transposed(x) : x;
  };
  const Array a = Array::random({128, 128}, 4), b = Array::random({128, 128}, 4);
  for (const auto &[left, right] :
       {std::pair("plain", "computed_transposed"), std::pair("transposed", "computed"),
        std::pair("computed", "transposed"), std::pair("computed_transposed", "plain")}) {
    const std::string hooks = fmt::format(R"({{"left": "{}", "right": "{}"}})", left, right);
    SCOPED_TRACE(hooks);
    const TestKernel kernel("tests/kernels/dot_operands.tile", hooks);
    const Array c = batchOf(product(apply(left, a), apply(right, b)));
    expectRight([&] {
      const Tensor out = Tensor::like(KILN_DTYPE_F32, c);
      kernel(Tensor(KILN_DTYPE_F16, batchOf(a)), Tensor(KILN_DTYPE_F16, batchOf(b)), out);
      return out.equals(c);
    });
  }
}

TEST_F(Kernels, Reductions) {
  const Array x = Array::random({4, 128, 40}, 1000);
  for (const int axis : {0, 1}) {
    SCOPED_TRACE(fmt::format("axis {}", axis));
    const int lines = axis == 0 ? 40 : 128, length = axis == 0 ? 128 : 40;
    Array folded({4, 3, lines}), centred = x;
    for (int matrix = 0; matrix < 4; ++matrix)
      for (int line = 0; line < lines; ++line) {
        const auto at = [&](int index) -> double & {
          return axis == 0 ? centred(matrix, index, line) : centred(matrix, line, index);
        };
        double sum = 0, highest = at(0), lowest = at(0);
        for (int index = 0; index < length; ++index) {
          sum += at(index);
          highest = std::max(highest, at(index));
          lowest = std::min(lowest, at(index));
        }
        for (int index = 0; index < length; ++index)
          at(index) -= highest;
        folded(matrix, 0, line) = sum;
        folded(matrix, 1, line) = highest;
        folded(matrix, 2, line) = lowest;
      }

    const TestKernel kernel("tests/kernels/reductions.tile",
                            fmt::format(R"({{"AXIS": {}}})", axis));
    inEveryOrder([&] {
      const Tensor foldedOut = Tensor::like(KILN_DTYPE_F32, folded);
      const Tensor centredOut = Tensor::like(KILN_DTYPE_F32, centred);
      kernel(Tensor(KILN_DTYPE_F32, x), foldedOut, centredOut);
      EXPECT_TRUE(foldedOut.equals(folded));
      EXPECT_TRUE(centredOut.equals(centred));
    });
  }
}

/// The compiler must keep TMA away from these: it faults on a column off a 16-byte boundary.
TEST_F(Kernels, TilesAtAnyOffset) {
  constexpr int kRows = 150, kColumns = 75;
  const auto inside = [](int row, int column) {
    return row >= 0 && row < kRows && column >= 0 && column < kColumns;
  };
  const TestKernel kernel("tests/kernels/offsets.tile");
  const Array x = Array::random({kRows, kColumns}, 1000), before({kRows, kColumns}, 7);
  const auto check = [&](int fromRow, int fromColumn, int toRow, int toColumn) {
    SCOPED_TRACE(fmt::format("from {}, {} to {}, {}", fromRow, fromColumn, toRow, toColumn));
    Array y = before;
    for (int row = 0; row < 128; ++row)
      for (int column = 0; column < 64; ++column)
        if (inside(toRow + row, toColumn + column))
          y(toRow + row, toColumn + column) = inside(fromRow + row, fromColumn + column)
                                                  ? x(fromRow + row, fromColumn + column)
                                                  : 0;
    const Tensor out(KILN_DTYPE_F16, before);
    kernel(Tensor(KILN_DTYPE_F16, x), out, fromRow, fromColumn, toRow, toColumn);
    EXPECT_TRUE(out.equals(y));
  };
  for (const auto &[row, column] :
       {std::pair(0, 0), {-5, -8}, {3, 1}, {-100, -13}, {120, 67}, {-128, 0}}) {
    check(row, column, 0, 0);
    check(1, 3, row, column);
  }
}

TEST_F(Kernels, BlocksThatAMaskHides) {
  constexpr int kQueries = 600, kKeys = 333, kSize = 100;
  const Array q = Array::random({kQueries, 64}, 1), k = Array::random({kKeys, 64}, 1),
              v = Array::random({kKeys, 64}, 1);
  Array scores = product(q, transposed(k));
  for (int row = 0; row < kQueries; ++row)
    for (int column = 0; column < kKeys; ++column)
      scores(row, column) *= column <= row && column > row - kSize;
  const Array expected = product(scores, v);

  const TestKernel kernel("tests/kernels/masked.tile");
  expectRight([&] {
    const Tensor out = Tensor::like(KILN_DTYPE_F32, expected);
    kernel(Tensor(KILN_DTYPE_BF16, q), Tensor(KILN_DTYPE_BF16, k), Tensor(KILN_DTYPE_BF16, v),
           kSize, out);
    return out.equals(expected);
  });
}

TEST_F(Kernels, RingsAcrossNestedLoops) {
  constexpr int kCount = 4, kDepth = 136;
  const Array a = Array::random({kCount, 128, kDepth}, 1),
              b = Array::random({kCount, kDepth, 64}, 1);
  Array c({kCount + 1, 128, 64}), steps({kCount + 1});
  for (int n = 0; n < kCount; ++n) {
    steps(n + 1) = 3 * (n + 1);
    for (int row = 0; row < 128; ++row)
      for (int column = 0; column < 64; ++column) {
        double &total = c(n + 1, row, column) = 2 * c(n, row, column);
        for (int k = 0; k < kDepth; ++k)
          total += a(n, row, k) * b(n, k, column);
      }
  }

  const TestKernel kernel("tests/kernels/nested_loops.tile");
  inEveryOrder([&] {
    const Tensor out = Tensor::like(KILN_DTYPE_F32, c);
    const Tensor taken(KILN_DTYPE_I32, Array({kCount + 1}, -1));
    kernel(Tensor(KILN_DTYPE_BF16, a), Tensor(KILN_DTYPE_BF16, b), out, taken);
    EXPECT_TRUE(out.equals(c));
    EXPECT_TRUE(taken.equals(steps));
  });
}

/// Every worker holds a scalar, and only one of them may add it.
TEST_F(Kernels, Scalars) {
  constexpr int kPicks = 9;
  const Array picks = Array::random({kPicks}, 3), table = Array::random({7, 128}, 9);
  Array rows({kPicks, 128}), echo({kPicks + 1}), count({1});
  for (int index = 0; index < kPicks; ++index) {
    count(0) += echo(index + 1) = picks(index);
    for (int column = 0; column < 128; ++column)
      rows(index, column) = table(picks(index) + 3, column) * table(picks(index) + 3, 0) * 0.5;
  }

  const TestKernel kernel("tests/kernels/scalars.tile");
  inEveryOrder([&] {
    const Tensor rowsOut = Tensor::like(KILN_DTYPE_F32, rows);
    const Tensor echoOut(KILN_DTYPE_I32, Array({kPicks + 1})), total(KILN_DTYPE_I32, Array({1}));
    kernel(Tensor(KILN_DTYPE_I32, picks), Tensor(KILN_DTYPE_F32, table), 0.5, 3, rowsOut, echoOut,
           total);
    EXPECT_TRUE(rowsOut.equals(rows));
    EXPECT_TRUE(echoOut.equals(echo));
    EXPECT_TRUE(total.equals(count));
  });
}

} // namespace
} // namespace kiln::simulator
