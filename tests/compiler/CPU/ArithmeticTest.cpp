#include <bit>
#include <cmath>

#include "tests/compiler/CPU/CpuKernel.h"
#include "llvm/ADT/APFloat.h"
#include "llvm/Support/FormatVariadic.h"

namespace kiln::test {
namespace {

using llvm::APFloat;

/// A kernel that stores `formula`, of `x`, for each element of its first argument.
std::string mapping(const std::string &from, const std::string &to, const std::string &formula) {
  return llvm::formatv(R"(
@kernel
def f(xs: View[{0}, 1], out: View[{1}, 1]):
    for ticket in tickets(cdiv(xs.shape[0], 80)):
        x = load(xs, ticket * 80, 80)
        store(out, ticket * 80, {2})
)",
                       from, to, formula);
}

/// Floats of every sign and size, among them every f16 and bf16, each tie between two of those,
/// and the neighbours of all these.
Array<float> testFloats() {
  std::vector<float> floats;
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 0x1000)
    for (uint32_t step : {0U, 1U, 0xfffU})
      floats.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits) + step));
  return Array(floats);
}

bool isSame(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b);
}

bool isWithinUlps(float actual, double exact, double ulps) {
  auto rounded = static_cast<float>(exact);
  if (!std::isfinite(rounded) || rounded == 0)
    return isSame(actual, rounded);
  return std::abs(actual - exact) <= std::ldexp(ulps, std::max(std::ilogb(rounded), -126) - 23);
}

TEST_P(CpuKernel, MathIsAccurateOnAllKindsOfFloat) {
  struct Case {
    const char *formula;
    double (*exact)(double);
    double ulps;
  };
  Array<float> xs = testFloats(), out = xs;
  for (auto [formula, exact, ulps] : std::initializer_list<Case>{
           {"exp2(x)", [](double x) { return x < -126 ? 0 : std::exp2(x); }, 3},
           {"log2(x)", std::log2, 4},
           {"tanh(x)", std::tanh, 4},
           {"sqrt(x)", std::sqrt, 0.5},
           {"floor(x)", std::floor, 0},
           {"abs(x)", std::abs, 0}}) {
    run(mapping("f32", "f32", formula), {xs.view(), out.view()});
    for (auto [x, actual] : llvm::zip(xs.values, out.values))
      ASSERT_TRUE(isWithinUlps(actual, exact(x), ulps))
          << formula << " of " << std::hexfloat << x << " is " << actual << ", not " << exact(x);
  }
}

TEST_P(CpuKernel, Exp2IsExactForWholeNumbers) {
  Array<float> xs({-126, -1, 0, 1, 127}), out = xs;
  run(mapping("f32", "f32", "exp2(x)"), {xs.view(), out.view()});
  EXPECT_EQ(out.values, (std::vector<float>{0x1p-126, 0.5, 1, 2, 0x1p127}));
}

TEST_P(CpuKernel, OnlyFmaRoundsOnce) {
  Array<float> xs = testFloats(), out = xs;
  // Where the product is a tie, this addend decides it, though f64 cannot hold their sum.
  run(mapping("f32", "f32", "fma(x, x, 1e-30)"), {xs.view(), out.view()});
  for (auto [x, actual] : llvm::zip(xs.values, out.values))
    ASSERT_TRUE(isSame(actual, std::fma(x, x, 1e-30F))) << std::hexfloat << x;

  Array<float> nearOne(std::vector{1 + 0x1p-12F});
  run(mapping("f32", "f32", "x * x - 1.0"), {nearOne.view(), out.view()});
  EXPECT_EQ(out.values[0], 0x1p-11F);
}

TEST_P(CpuKernel, HalvesConvertAndRoundAsIeeeSays) {
  for (auto [name, format] :
       {std::pair{"f16", &APFloat::IEEEhalf()}, {"bf16", &APFloat::BFloat()}}) {
    auto valueOf = [&](uint16_t half) { return APFloat(*format, llvm::APInt(16, half)); };

    Array<float> floats = testFloats();
    Array<uint16_t> narrowed(floats.extents, 0);
    run(mapping("f32", name, std::string("x.to(") + name + ")"), {floats.view(), narrowed.view()});
    for (auto [x, half] : llvm::zip(floats.values, narrowed.values)) {
      APFloat expected(x);
      bool isInexact = false;
      expected.convert(*format, APFloat::rmNearestTiesToEven, &isInexact);
      ASSERT_TRUE(isSame(valueOf(half).convertToFloat(), expected.convertToFloat()))
          << name << " of " << std::hexfloat << x;
    }

    Array<uint16_t> halves({0x10000}, 0);
    std::iota(halves.values.begin(), halves.values.end(), 0);
    Array<float> widened(halves.extents, 0);
    run(mapping(name, "f32", "where(x > 2.0, x * x + x, x).to(f32)"),
        {halves.view(), widened.view()});
    for (auto [half, actual] : llvm::zip(halves.values, widened.values)) {
      APFloat x = valueOf(half);
      ASSERT_TRUE(isSame(actual, (x.convertToFloat() > 2 ? x * x + x : x).convertToFloat()))
          << name << " with the bits " << half;
    }
  }
}

TEST_P(CpuKernel, DivisionRoundsAsAskedAndNeverTraps) {
  Array<int32_t> xs({2, -2, 7, -1}), out = xs;
  run(mapping("i32", "i32", "7 // x * 100 + cdiv(7, x)"), {xs.view(), out.view()});
  EXPECT_EQ(out.values, (std::vector{304, -403, 101, -707}));
  run(mapping("i32", "i32", "(-2147483647 - 1) // x"), {xs.view(), out.view()});
  EXPECT_EQ(out.values, (std::vector{-(1 << 30), 1 << 30, -306783379, INT32_MIN}));
}

} // namespace
} // namespace kiln::test
