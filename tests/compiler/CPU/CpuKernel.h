// Compiles tile source for the CPU and runs it, with no runtime in between.
#pragma once

#include <numeric>
#include <variant>

#include <gtest/gtest.h>

#include "cache/Image.h"

namespace kiln::test {

struct View {
  void *data;
  std::vector<int64_t> extents; ///< The strides are dense.
};

template <typename T>
struct Array {
  Array(const std::vector<int64_t> &extents, T fill)
      : extents(extents),
        values(std::reduce(extents.begin(), extents.end(), int64_t{1}, std::multiplies()), fill) {}
  explicit Array(const std::vector<T> &values) : extents{std::ssize(values)}, values(values) {}

  T &operator()(int64_t row, int64_t column) { return values.at(row * extents.back() + column); }
  View view() { return {values.data(), extents}; }

  std::vector<int64_t> extents;
  std::vector<T> values;
};

/// Small whole numbers without a pattern, on which every order of summing is exact.
Array<float> wholeNumbers(int64_t rows, int64_t columns);

/// The parameter names a processor: each vector width, with and without FMA and rounding.
class CpuKernel : public testing::TestWithParam<const char *> {
protected:
  using Argument = std::variant<View, int32_t, float>;

  void SetUp() override;
  void run(const std::string &source, const std::vector<Argument> &arguments,
           const nlohmann::json &constants = nlohmann::json::object(), int threads = 1);
};

} // namespace kiln::test
