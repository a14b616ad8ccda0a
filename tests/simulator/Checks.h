// Kernels that are run both as they are and sabotaged. Each object holds a problem and its answer;
// calling it runs the kernel and says whether the result is right.
#pragma once

#include "tests/simulator/Harness.h"

namespace kiln::simulator {

void expectRight(const auto &check) {
  inEveryOrder([&] { EXPECT_TRUE(check()); });
}

/// examples/matmul.tile: rings, wgmma from shared memory, and TMA stores.
class Matmul {
public:
  Matmul(int rows, int columns, int depth, const std::string &constants = "{}",
         const char *schedule = nullptr)
      : kernel("examples/matmul.tile", constants, schedule), a(Array::random({rows, depth}, 1)),
        b(Array::random({depth, columns}, 1)), c(product(a, b)) {}

  testing::AssertionResult operator()() const {
    const Tensor out = Tensor::like(KILN_DTYPE_BF16, c);
    kernel(Tensor(KILN_DTYPE_BF16, a), Tensor(KILN_DTYPE_BF16, b), out);
    return out.equals(c);
  }

private:
  TestKernel kernel;
  Array a, b, c;
};

/// tests/kernels/backward.tile: a tile that workers share, transposed dots, and `reduce_add`.
class Backward {
public:
  Backward(int queries, int keys)
      : q(Array::random({queries, 64}, 1)), k(Array::random({keys, 64}, 1)),
        dOut(Array::random({queries, 128}, 1)), s(product(q, transposed(k))), dq(product(s, k)),
        dk(product(transposed(s), q)), dv(product(transposed(dOut), s)) {}

  testing::AssertionResult operator()() const {
    const Tensor dqSum(KILN_DTYPE_F32, Array({q.shape[0], 64}));
    const Tensor dkOut = Tensor::like(KILN_DTYPE_F32, dk), dvOut = Tensor::like(KILN_DTYPE_F32, dv);
    kernel(Tensor(KILN_DTYPE_BF16, q), Tensor(KILN_DTYPE_BF16, k), Tensor(KILN_DTYPE_BF16, dOut),
           dqSum, dkOut, dvOut);
    for (const auto &result : {dqSum.equals(dq), dkOut.equals(dk), dvOut.equals(dv)})
      if (!result)
        return result;
    return testing::AssertionSuccess();
  }

private:
  TestKernel kernel{"tests/kernels/backward.tile"};
  Array q, k, dOut, s, dq, dk, dv;
};

/// tests/kernels/gathered_sum.tile: rows that TMA gathers if `step` is 1, and otherwise a warp.
class GatheredSum {
public:
  explicit GatheredSum(int step) {
    Array rows({kRows, 64});
    for (int row = 0; row < kRows; ++row) {
      const int picked = (row * step + 48) % kRows;
      ids(row) = picked;
      for (int column = 0; column < 64; ++column)
        rows(row, column) = pool(picked, column);
    }
    c = product(a, rows);
  }

  testing::AssertionResult operator()() const {
    const Tensor out = Tensor::like(KILN_DTYPE_F32, c);
    kernel(Tensor(KILN_DTYPE_F16, a), Tensor(KILN_DTYPE_F16, pool), Tensor(KILN_DTYPE_I32, ids),
           out);
    return out.equals(c);
  }

private:
  static constexpr int kRows = 384;

  TestKernel kernel{"tests/kernels/gathered_sum.tile"};
  Array a = Array::random({64, kRows}, 2), pool = Array::random({kRows, 64}, 2);
  Array ids{kRows}, c{64, 64};
};

/// tests/kernels/transpose.tile: tiles that change layout through shared memory.
class Transpose {
public:
  explicit Transpose(kiln_dtype dtype)
      : dtype(dtype), kernel("tests/kernels/transpose.tile",
                             std::string(R"({"T": ")") + kiln_dtype_name(dtype) + "\"}") {
    for (int row = 0; row < kRows; ++row)
      for (int column = 0; column < kColumns; ++column) {
        const int shift = column % 128 - row % 128; // To its mirror image within the block.
        if (row + shift < kRows && column - shift < kColumns)
          mixed(row, column) += 2 * x(row + shift, column - shift);
      }
  }

  testing::AssertionResult operator()() const {
    const Array flipped = transposed(x);
    const Tensor flippedOut = Tensor::like(dtype, flipped), mixedOut = Tensor::like(dtype, mixed);
    kernel(Tensor(dtype, x), flippedOut, mixedOut);
    const testing::AssertionResult first = flippedOut.equals(flipped);
    return first ? mixedOut.equals(mixed) : first;
  }

private:
  static constexpr int kRows = 200, kColumns = 299;

  kiln_dtype dtype;
  TestKernel kernel;
  Array x = Array::random({kRows, kColumns}, 500), mixed = x;
};

} // namespace kiln::simulator
