// Tensors that the host prepares, a device works on, and the host reads back.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>

#include <kiln/kiln.hpp>

#include "tools/Harness/Problem.h"

namespace kiln::tool {

using Extents = std::initializer_list<int64_t>;

/// Throws, with words for a user, unless the host has that much memory.
void requireMemory(double bytes);

struct StrayWrite : std::runtime_error {
  using runtime_error::runtime_error;
};

/// A tensor on the device, and its twin on the host.
struct Twin {
  kiln_tensor tensor;
  std::byte *host;

  /// On the host. Indices that are left out are zero.
  std::byte *at(Extents indices) const;
  double number(Extents indices) const { return decode(at(indices), tensor.dtype); }
  /// Only for a dense tensor.
  std::span<const std::byte> bytes() const;

  /// Another view of the same memory, which starts `offset` elements in.
  Twin view(int64_t offset, Extents shape, Extents strides) const;
};

/// Memory for one problem after another. It is reused, as getting it costs more than filling it.
class Arena {
public:
  explicit Arena(kiln_device device) : device(device) {}

  /// Ends the life of every tensor so far.
  void clear() { used = 0; }

  /// A dense tensor of poison, with margins of poison. Poison has every bit set, so it is a NaN.
  Twin allocate(kiln_dtype dtype, Extents shape);

  template <typename T>
  Twin hold(const std::vector<T> &values, kiln_dtype dtype, Extents shape) {
    const Twin twin = allocate(dtype, shape);
    std::ranges::copy(std::as_bytes(std::span(values)), twin.host);
    return twin;
  }

  /// Copies every tensor to the device.
  void upload() const;

  // These take a tensor that `allocate` gave.

  void upload(const Twin &twin) const;
  /// Makes it poison again, on the device too.
  void poison(const Twin &twin) const;
  /// Throws `StrayWrite` if its margins were written.
  void download(const Twin &twin, const char *name) const;

  const kiln_device device;

private:
  struct Block {
    std::unique_ptr<std::byte[]> host;
    Buffer buffer;
    size_t bytes; ///< In use, with the margins.
  };

  std::deque<std::optional<Block>> blocks;
  size_t used = 0;
};

} // namespace kiln::tool
