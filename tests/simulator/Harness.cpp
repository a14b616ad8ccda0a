#include "tests/simulator/Harness.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>

namespace kiln::simulator {
namespace {

namespace fs = std::filesystem;

fs::path cacheFolder() {
  return fs::path(testing::TempDir()) / ("kiln-simulator-" + std::to_string(getpid()));
}

size_t bytesOf(kiln_dtype dtype) {
  if (dtype == KILN_DTYPE_E4M3) // Only for zeros.
    return 1;
  return dtype == KILN_DTYPE_F16 || dtype == KILN_DTYPE_BF16 ? 2 : 4;
}

constexpr std::byte kPadding{0xFF};

size_t pitchOf(kiln_dtype dtype, int64_t width) { return (width * bytesOf(dtype) + 15) / 16 * 16; }

size_t rowsOf(const Array &array) {
  return std::reduce(array.shape.begin(), array.shape.end() - 1, 1, std::multiplies());
}

uint32_t encode(kiln_dtype dtype, double value) {
  const auto single = static_cast<float>(value);
  switch (dtype) {
  case KILN_DTYPE_F16:
    return std::bit_cast<uint16_t>(static_cast<_Float16>(single));
  case KILN_DTYPE_BF16:
    return std::bit_cast<uint32_t>(single) >> 16;
  case KILN_DTYPE_I32:
    return static_cast<int32_t>(value);
  default:
    return std::bit_cast<uint32_t>(single);
  }
}

float decode(kiln_dtype dtype, uint32_t bits) {
  switch (dtype) {
  case KILN_DTYPE_F16:
    return std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
  case KILN_DTYPE_BF16:
    return std::bit_cast<float>(bits << 16);
  case KILN_DTYPE_I32:
    return static_cast<float>(static_cast<int32_t>(bits));
  default:
    return std::bit_cast<float>(bits);
  }
}

} // namespace

void useChip(const char *name) { setenv("KILN_SIMULATED_CHIP", name, /*overwrite=*/1); }

kiln_device gpu() { return {Chip::current().isAmd() ? KILN_DEVICE_HIP : KILN_DEVICE_CUDA, 0}; }

void Simulated::SetUpTestSuite() {
  setenv("KILN_CACHE_DIR", cacheFolder().c_str(), /*overwrite=*/1);
  setenv("KILN_NVRTC", "none", /*overwrite=*/1);
}

void Simulated::TearDownTestSuite() { fs::remove_all(cacheFolder()); }

void inEveryOrder(const std::function<void()> &check) {
  for (const auto &[order, name] : {std::pair(Order::LowestFirst, "lowest thread first"),
                                    std::pair(Order::HighestFirst, "highest thread first"),
                                    std::pair(Order::Shuffled, "threads shuffled")}) {
    SCOPED_TRACE(name);
    configure({.order = order});
    check();
  }
}

Array::Array(std::initializer_list<int64_t> shape, double fill)
    : shape(shape), values(std::reduce(shape.begin(), shape.end(), 1, std::multiplies()), fill) {}

Array Array::random(std::initializer_list<int64_t> shape, int limit, double unit) {
  static std::mt19937 generator; // NOLINT(bugprone-random-generator-seed): runs must repeat.
  Array array(shape);
  for (double &value : array.values)
    value = std::uniform_int_distribution(-limit, limit)(generator) * unit;
  return array;
}

size_t Array::offsetOf(std::initializer_list<int64_t> indices) const {
  size_t offset = 0;
  for (size_t axis = 0; axis < indices.size(); ++axis)
    offset = offset * shape[axis] + indices.begin()[axis];
  return offset;
}

Array product(const Array &a, const Array &b) {
  const int64_t rows = a.shape[0], depth = a.shape[1], columns = b.shape[1];
  Array c({rows, columns});
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t k = 0; k < depth; ++k)
      for (int64_t column = 0; column < columns; ++column)
        c.values[row * columns + column] += a(row, k) * b.values[k * columns + column];
  return c;
}

Array transposed(const Array &matrix) {
  Array result({matrix.shape[1], matrix.shape[0]});
  for (int64_t row = 0; row < matrix.shape[0]; ++row)
    for (int64_t column = 0; column < matrix.shape[1]; ++column)
      result(column, row) = matrix(row, column);
  return result;
}

Tensor::Tensor(kiln_dtype dtype, const Array &array)
    : kiln_tensor{.dtype = dtype, .device = gpu(), .rank = static_cast<int>(array.shape.size())},
      buffer(gpu(), rowsOf(array) * pitchOf(dtype, array.shape.back())) {
  data = buffer.data();
  std::ranges::copy(array.shape, shape);
  strides[rank - 1] = 1;
  int64_t stride = pitchOf(dtype, shape[rank - 1]) / bytesOf(dtype);
  for (int axis = rank - 2; axis >= 0; stride *= shape[axis--])
    strides[axis] = stride;

  std::vector bytes(buffer.size(), kPadding);
  for (size_t index = 0; index < array.values.size(); ++index) {
    const uint32_t bits = encode(dtype, array.values[index]);
    std::memcpy(&bytes[byteOffsetOf(index)], &bits, bytesOf(dtype));
  }
  buffer.copyFrom(bytes.data());
}

size_t Tensor::byteOffsetOf(size_t index) const {
  const int64_t width = shape[rank - 1];
  return index / width * pitchOf(dtype, width) + index % width * bytesOf(dtype);
}

Tensor Tensor::like(kiln_dtype dtype, const Array &array) {
  Array blank = array;
  std::ranges::fill(blank.values, NAN);
  return {dtype, blank};
}

testing::AssertionResult Tensor::equals(const Array &expected) const {
  return isNear(expected, Array({std::ssize(expected.values)}));
}

testing::AssertionResult Tensor::isNear(const Array &expected, const Array &tolerance) const {
  std::vector<std::byte> bytes(buffer.size());
  buffer.copyTo(bytes.data());
  for (size_t index = 0; index < expected.values.size(); ++index) {
    uint32_t bits = 0;
    std::byte *element = &bytes.at(byteOffsetOf(index));
    std::memcpy(&bits, element, bytesOf(dtype));
    std::fill_n(element, bytesOf(dtype), kPadding);
    const double actual = decode(dtype, bits), wanted = expected.values[index];
    if (actual != wanted && !(std::abs(actual - wanted) <= tolerance.values[index]))
      return testing::AssertionFailure()
             << "element " << index << " of " << testing::PrintToString(expected.shape) << " is "
             << actual << ", not " << wanted << " within " << tolerance.values[index];
  }
  if (std::ranges::count(bytes, kPadding) != std::ssize(bytes))
    return testing::AssertionFailure() << "something was written beyond the expected elements";
  return testing::AssertionSuccess();
}

TestKernel::TestKernel(const fs::path &file, const std::string &constants, const char *schedule)
    : kernel({.path = (KILN_ROOT / file).c_str(),
              .constants = constants.c_str(),
              .schedule = schedule},
             gpu()),
      workspace(gpu(), kernel.workspaceBytes()) {}

} // namespace kiln::simulator
