// Attention on inputs whose answers are known. Python's tests hold the numerics.
#pragma once

#include <limits>
#include <numeric>

#include "tests/runtime/Fixture.h"

namespace kiln::test {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// A dense tensor on the CPU that owns its elements.
template <typename T, kiln_dtype Dtype>
struct Held : kiln_tensor {
  Held(std::initializer_list<int64_t> shape, T fill)
      : kiln_tensor(denseTensor(nullptr, Dtype, kCpu, shape)),
        elements(std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies()), fill) {
    data = elements.data();
  }
  Held(std::initializer_list<T> list) : Held({std::ssize(list)}, T{}) {
    std::ranges::copy(list, elements.begin());
  }
  Held(const Held &) = delete;
  Held &operator=(const Held &) = delete;

  std::vector<T> elements;
};

using Floats = Held<float, KILN_DTYPE_F32>;
using Integers = Held<int32_t, KILN_DTYPE_I32>;

/// One head of width 1, in which q and k are all ones and key number n has the value n + 1. So each
/// score is the scale, and a query gets the mean of the values that it sees.
struct Inputs {
  Inputs(int queries, int keys)
      : q({1, queries, 1, 1}, 1), k({1, keys, 1, 1}, 1), v({1, keys, 1, 1}, 0),
        out({1, queries, 1, 1}, -1), lse({1, 1, queries}, -1) {
    std::iota(v.elements.begin(), v.elements.end(), 1);
  }

  /// Drops the batch axis of these.
  static void pack(std::initializer_list<kiln_tensor *> tensors) {
    for (kiln_tensor *tensor : tensors) {
      std::shift_left(tensor->shape, tensor->shape + tensor->rank, 1);
      std::shift_left(tensor->strides, tensor->strides + tensor->rank--, 1);
    }
  }

  const std::vector<float> &run(const Plan &plan) {
    plan.run(arguments);
    return out.elements;
  }

  Floats q, k, v, out, lse;
  kiln_plan_arguments arguments{.q = &q, .k = &k, .v = &v, .out = &out, .lse = &lse};
};

template <typename... Numbers>
auto areNear(Numbers... expected) {
  return ElementsAre(FloatNear(expected, 1e-5)...);
}

struct AttentionFixture : Fixture {
  Plan plan() const { return Plan(options); }

  kiln_plan_options options{.dtype = KILN_DTYPE_F32, .head_dim = 1};
};

} // namespace kiln::test
