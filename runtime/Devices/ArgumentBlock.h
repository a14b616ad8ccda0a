// The block of bytes that a kernel takes, laid out as cache/Image.h says.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "cache/Image.h"

namespace kiln {

/// A view as it lies in a block. The stride of an outer axis of size 1 is 0.
struct View {
  void *data;
  std::span<int64_t> extents;
  std::span<int64_t> strides;

  bool empty() const { return std::ranges::count(extents, 0) != 0; }
};

/// Lives on the stack, so that a launch allocates nothing.
class ArgumentBlock {
public:
  static constexpr int kMaxBytes = 4096; ///< CUDA's limit on a kernel's parameters.

  /// A block holds anything until then.
  void clear(int bytes) { std::memset(words.data(), 0, bytes); }

  void *at(int offset) { return reinterpret_cast<char *>(words.data()) + offset; }

  template <typename T>
  void put(int offset, T value) {
    std::memcpy(at(offset), static_cast<const void *>(&value), sizeof(T));
  }

  View view(const Parameter &parameter) {
    void *data = nullptr;
    std::memcpy(static_cast<void *>(&data), at(parameter.offset), sizeof data);
    const auto numbers = std::span(words).subspan(parameter.offset / sizeof(int64_t) + 1);
    return {data, numbers.first(parameter.rank), numbers.subspan(parameter.rank, parameter.rank)};
  }

private:
  alignas(64) std::array<int64_t, kMaxBytes / sizeof(int64_t)> words;
};

} // namespace kiln
