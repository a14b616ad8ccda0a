#include <cmath>
#include <span>

#include "tests/compiler/CPU/CpuKernel.h"

namespace kiln::test {
namespace {

/// Below, at and past one vector and one block of a dot, on every processor.
constexpr std::array<std::array<int, 2>, 5> kShapes{{{1, 1}, {3, 80}, {16, 16}, {37, 3}, {13, 70}}};

TEST_P(CpuKernel, MultipliesAndTransposes) {
  const std::string source = R"(
@kernel
def f(a: View[f32, 2], b: View[f32, 2], c: View[f32, 2], out: View[f32, 2],
      M: const, N: const, K: const, T: const):
    for _ in tickets(1):
        left = load(a, (0, 0), (K, M)).to(T).T
        right = load(b, (0, 0), (N, K)).to(T).T
        store(out, (0, 0), dot(left, right, load(c, (0, 0), (M, N))) + dot(left, right))
)";
  constexpr int kDepth = 19;
  for (auto [m, n] : kShapes) {
    auto a = wholeNumbers(kDepth, m), b = wholeNumbers(n, kDepth), c = wholeNumbers(m, n);
    Array<float> out({m, n}, -1), expected = c;
    for (int i = 0; i < m; ++i)
      for (int j = 0; j < n; ++j)
        for (int k = 0; k < kDepth; ++k)
          expected(i, j) += 2 * a(k, i) * b(j, k);
    run(source, {a.view(), b.view(), c.view(), out.view()},
        {{"M", m}, {"N", n}, {"K", kDepth}, {"T", m % 2 ? "bf16" : "f16"}});
    EXPECT_EQ(out.values, expected.values) << m << " x " << n;
  }
}

/// Lanes that are adjacent, equal and apart each take a path of their own.
TEST_P(CpuKernel, GathersAndScattersWithinASlice) {
  const std::string source = R"(
@kernel
def f(a: View[f32, 2], out: View[f32, 2], step: i32):
    for _ in tickets(1):
        rows, cols = 6 - arange(7), arange(37) * step + 1
        x = load(a[1:6, :][rows, :], 0, 37) + load(a[rows[:, None], cols])
        reduce_add(out[:, :30][rows[:, None], cols], x)
)";
  for (int step : {1, 0, 3}) {
    Array<float> a = wholeNumbers(7, 40), out({7, 40}, 0), expected = out;
    for (int i = 0; i < 7; ++i)
      for (int j = 0; j < 37; ++j)
        if (int column = j * step + 1; column < 30)
          expected(i, column) += (i < 5 ? a(i + 1, j) : 0) + a(i, column);
    run(source, {a.view(), out.view(), step});
    EXPECT_EQ(out.values, expected.values) << "step " << step;
  }
}

TEST_P(CpuKernel, ReducesAndBroadcastsAlongBothAxes) {
  const std::string source = R"(
@kernel
def f(a: View[f32, 2], out: View[f32, 2], M: const, N: const):
    for _ in tickets(1):
        x = load(a, (0, 0), (M, N))
        rows = max(x - 20.0, axis=1) + sum(x + 1.0, axis=1) + min(x.to(i32) + 20, axis=1).to(f32)
        cols = min(x, axis=0) + sum(x.to(i32), axis=0).to(f32)
        place = arange(M)[:, None] * 100 + arange(N)[None, :]
        store(out, (0, 0), rows[:, None] * cols[None, :] + place.to(f32))
)";
  for (auto [m, n] : kShapes) {
    Array<float> x = wholeNumbers(m, n), out({m, n}, -1), expected = out;
    for (int i = 0; i < m; ++i) {
      for (int j = 0; j < n; ++j) {
        std::span row(&x(i, 0), n);
        std::vector<float> column(m);
        for (int k = 0; k < m; ++k)
          column[k] = x(k, j);
        expected(i, j) =
            (std::ranges::max(row) + std::reduce(row.begin(), row.end()) + n +
             std::ranges::min(row)) *
                (std::ranges::min(column) + std::reduce(column.begin(), column.end())) +
            (i * 100 + j);
      }
    }
    run(source, {x.view(), out.view()}, {{"M", m}, {"N", n}});
    EXPECT_EQ(out.values, expected.values) << m << " x " << n;
  }
}

TEST_P(CpuKernel, MaxPassesOverNaN) {
  Array<float> x({2, 3}, NAN), out({2}, 0);
  x(0, 1) = -5;
  run(R"(
@kernel
def f(x: View[f32, 2], out: View[f32, 1]):
    for _ in tickets(1):
        store(out, 0, max(load(x, (0, 0), (2, 3)), axis=1))
)",
      {x.view(), out.view()});
  EXPECT_EQ(out.values[0], -5);
  EXPECT_TRUE(std::isnan(out.values[1]));
}

TEST_P(CpuKernel, LoadsZeroAndStoresNothingOutsideAView) {
  const std::string source = R"(
@kernel
def f(a: View[f32, 2], seen: View[f32, 2], out: View[f32, 2], row: i32, col: i32):
    for _ in tickets(1):
        x = load(a, (row, col), (5, 37))
        store(seen, (0, 0), x)
        store(out, (row, col), x + 100.0)
)";
  constexpr int kRows = 4, kColumns = 40;
  for (auto [row, col] : {std::pair{-2, -3}, {2, 7}, {0, 1}, {INT32_MAX - 1, 0}, {0, INT32_MIN}}) {
    Array<float> a = wholeNumbers(kRows, kColumns), seen({6, 50}, -1), out(a.extents, -1);
    Array<float> expectedSeen = seen, expectedOut = out;
    for (int64_t i = 0; i < 5; ++i) {
      for (int64_t j = 0; j < 37; ++j) {
        bool inside = row + i >= 0 && row + i < kRows && col + j >= 0 && col + j < kColumns;
        expectedSeen(i, j) = inside ? a(row + i, col + j) : 0;
        if (inside)
          expectedOut(row + i, col + j) = a(row + i, col + j) + 100;
      }
    }
    run(source, {a.view(), seen.view(), out.view(), row, col});
    EXPECT_EQ(seen.values, expectedSeen.values) << row << ", " << col;
    EXPECT_EQ(out.values, expectedOut.values) << row << ", " << col;
  }
}

TEST_P(CpuKernel, AccessesColumnsScalarsAndTruthValues) {
  Array<int16_t> a({3, 2}, 0);
  a.values = {1, 2, 3, -4, 5, 6};
  Array<int16_t> out({4, 2}, 9);
  Array<uint8_t> positive({5}, 9);
  run(R"(
@kernel
def f(a: View[i16, 2], out: View[i16, 2], positive: View[bool, 1]):
    for _ in tickets(1):
        column = load(a[:, 1], -1, 5)
        store(out[:, 0], 0, column)
        store(out[3, 1], value=load(a[2, 0]) + load(a[3, 0]))
        store(positive, 0, column > 0)
)",
      {a.view(), out.view(), positive.view()});
  EXPECT_EQ(out.values, (std::vector<int16_t>{0, 9, 2, 9, -4, 9, 6, 5}));
  EXPECT_EQ(positive.values, (std::vector<uint8_t>{0, 1, 0, 1, 0}));
}

TEST_P(CpuKernel, ThreadsDrawEachTicketOnceAndAddAtomically) {
  const std::string source = R"(
@kernel
def f(visits: View[i32, 1], total: View[f32, 2], count: i32):
    for ticket in tickets(count):
        reduce_add(visits, ticket, full(1, 1, i32))
        reduce_add(total, (0, -1), full((2, 21), 1.0, f32))
)";
  for (int count : {50'000, 0, -1}) {
    Array<int32_t> visits({50'000}, 0);
    Array<float> total({2, 19}, 0);
    run(source, {visits.view(), total.view(), count}, nlohmann::json::object(), /*threads=*/4);
    EXPECT_EQ(visits.values, std::vector<int32_t>(50'000, count > 0));
    EXPECT_EQ(total.values, std::vector<float>(38, std::max(count, 0)));
  }
}

TEST_P(CpuKernel, CarriesTilesThroughLoopsAndBranches) {
  const std::string source = R"(
@kernel
def f(out: View[i32, 2], steps: i32):
    for ticket in tickets(2):
        a, b, c = arange(5), full(5, 7, i32), arange(5) * 3
        for step in range(steps):
            old = a
            a, b = b, a
            if step % 3 == 0:
                b = c
            for _ in range(step):
                c = c + old
        store(out[ticket, :], 0, a * 1000000 + b * 1000 + c)
)";
  for (int steps : {0, 1, 6}) {
    Array<int32_t> out({2, 5}, -1), expected = out;
    for (int i = 0; i < 5; ++i) {
      int a = i, b = 7, c = 3 * i;
      for (int step = 0; step < steps; ++step) {
        std::swap(a, b);
        int old = std::exchange(b, step % 3 == 0 ? c : b);
        c += step * old;
      }
      expected(0, i) = expected(1, i) = a * 1000000 + b * 1000 + c;
    }
    run(source, {out.view(), steps});
    EXPECT_EQ(out.values, expected.values) << steps;
  }
}

TEST_P(CpuKernel, ARowWiseBranchIgnoresPadding) {
  const std::string source = R"(
@kernel
def f(out: View[i32, 1], limit: i32):
    for _ in tickets(1):
        x = arange(19)
        if x > limit:
            x = x + 100
        store(out, -18, x)
)";
  for (auto [limit, last] : {std::pair{17, 118}, {18, 18}}) {
    Array<int32_t> out({1}, -1);
    run(source, {out.view(), limit});
    EXPECT_EQ(out.values[0], last);
  }
}

} // namespace
} // namespace kiln::test
