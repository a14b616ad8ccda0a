#include "runtime/Devices/Overlap.h"

#include <bit>
#include <random>
#include <set>

#include <gtest/gtest.h>

namespace kiln {
namespace {

kiln_tensor drawTensor(std::mt19937 &random) {
  const auto upTo = [&](int most) { return std::uniform_int_distribution(0, most)(random); };
  kiln_tensor tensor{.data = std::bit_cast<void *>(uintptr_t{4096} + upTo(200)),
                     .dtype = std::array{KILN_DTYPE_I8, KILN_DTYPE_F16, KILN_DTYPE_F32}[upTo(2)],
                     .rank = upTo(3)};
  for (int axis = 0; axis < tensor.rank; ++axis) {
    tensor.shape[axis] = upTo(5);
    tensor.strides[axis] = upTo(40) - 8;
  }
  return tensor;
}

std::multiset<int64_t> bytesOf(const kiln_tensor &tensor) {
  const int size = tensor.dtype == KILN_DTYPE_I8 ? 1 : (tensor.dtype == KILN_DTYPE_F16 ? 2 : 4);
  std::multiset<int64_t> bytes;
  for (int byte = 0; byte < size; ++byte)
    bytes.insert(std::bit_cast<int64_t>(tensor.data) + byte);
  for (int axis = 0; axis < tensor.rank; ++axis)
    for (const int64_t byte : std::exchange(bytes, {}))
      for (int64_t index = 0; index < tensor.shape[axis]; ++index)
        bytes.insert(byte + index * tensor.strides[axis] * size);
  return bytes;
}

TEST(Overlap, AgreesWithListingEveryByte) {
  std::mt19937 random(0); // NOLINT(bugprone-random-generator-seed): it must repeat.
  int overlapping = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    const kiln_tensor a = drawTensor(random), b = drawTensor(random);
    const auto first = bytesOf(a), second = bytesOf(b);
    const bool shared = std::ranges::any_of(first, [&](int64_t x) { return second.contains(x); });
    ASSERT_EQ(Footprint(a).overlaps(Footprint(b)), shared) << trial;
    ASSERT_TRUE(Footprint(a).overlapsItself() || std::ranges::adjacent_find(first) == first.end());
    overlapping += shared;
  }
  EXPECT_GT(overlapping, 1000);
}

TEST(Overlap, ThePartsOfALargeBufferAreApart) {
  const auto part = [](uintptr_t firstHead, int64_t heads) {
    return Footprint({.data = std::bit_cast<void *>(4096 + firstHead * 256),
                      .dtype = KILN_DTYPE_BF16,
                      .rank = 4,
                      .shape = {512, 1 << 20, heads, 128},
                      .strides = {int64_t{6144} << 20, 6144, 128, 1}});
  };
  EXPECT_FALSE(part(0, 32).overlaps(part(32, 8)));
  EXPECT_FALSE(part(40, 8).overlaps(part(0, 32)));
  EXPECT_TRUE(part(0, 33).overlaps(part(32, 8)));
  EXPECT_FALSE(part(0, 32).overlapsItself());
}

} // namespace
} // namespace kiln
