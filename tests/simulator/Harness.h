// Kiln's public API on a GPU, with the simulator behind it.
#pragma once

#include <filesystem>
#include <vector>

#include <gmock/gmock.h>
#include <kiln/kiln.hpp>

#include "tests/simulator/Simulator.h"

namespace kiln::simulator {

/// Puts a chip such as sm_86 or gfx942 in the simulator's place, until the next test.
void useChip(const char *name);
kiln_device gpu();

/// Gives each suite an empty cache, and each test the simulator's default options.
class Simulated : public testing::Test {
protected:
  static void SetUpTestSuite();
  static void TearDownTestSuite();
  void SetUp() override { configure({}); }
  void TearDown() override { useChip("sm_90"); }
};

/// Calls `check` under each order of threads.
void inEveryOrder(const std::function<void()> &check);

/// Numbers on the host, the last axis fastest.
struct Array {
  Array(std::initializer_list<int64_t> shape, double fill = 0);

  /// Multiples of `unit`, up to `limit` of them either way. Sums of these are exact in any order.
  static Array random(std::initializer_list<int64_t> shape, int limit, double unit = 1);

  template <typename... Indices>
  double &operator()(Indices... indices) {
    return values[offsetOf({static_cast<int64_t>(indices)...})];
  }
  template <typename... Indices>
  double operator()(Indices... indices) const {
    return values[offsetOf({static_cast<int64_t>(indices)...})];
  }

  std::vector<int64_t> shape;
  std::vector<double> values;

private:
  size_t offsetOf(std::initializer_list<int64_t> indices) const;
};

Array product(const Array &a, const Array &b);
Array transposed(const Array &matrix);

/// An array on the device, in an allocation of its own, so that a stray access faults. Its rows are
/// padded to 16 bytes with NaNs, which must stay as they are.
class Tensor : public kiln_tensor {
public:
  /// `dtype` must hold the values exactly.
  Tensor(kiln_dtype dtype, const Array &array);
  /// An output of the shape of `array`, which starts as NaNs.
  static Tensor like(kiln_dtype dtype, const Array &array);

  testing::AssertionResult equals(const Array &expected) const;
  testing::AssertionResult isNear(const Array &expected, const Array &tolerance) const;

private:
  size_t byteOffsetOf(size_t index) const;

  Buffer buffer;
};

/// One kernel of a file, whose path starts at the repository's root.
class TestKernel {
public:
  explicit TestKernel(const std::filesystem::path &file, const std::string &constants = "{}",
                      const char *schedule = nullptr);

  template <typename... Arguments>
  void operator()(const Arguments &...arguments) const {
    kernel.launch({toArgument(arguments)...},
                  {.workspace = workspace.data(), .workspace_bytes = workspace.size()});
  }

private:
  static kiln_argument toArgument(const kiln_tensor &tensor) { return argument(tensor); }
  static kiln_argument toArgument(int number) { return argument(number); }
  static kiln_argument toArgument(double number) { return argument(number); }

  Kernel kernel;
  Buffer workspace;
};

} // namespace kiln::simulator
