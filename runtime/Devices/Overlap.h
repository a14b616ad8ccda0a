// Whether tensors share memory. A kernel that writes what it also reads has no defined result.
#pragma once

#include <array>

#include <kiln/kiln.h>

namespace kiln {

/// The bytes that a tensor's elements take. A tensor that no launch would accept has none.
class Footprint {
public:
  explicit Footprint(const kiln_tensor &tensor);

  /// Views that only interleave, as the three parts of a QKV buffer do, do not overlap. Strides too
  /// tangled to decide quickly count as overlapping.
  bool overlaps(const Footprint &other) const;

  /// Whether two elements may share a byte: some axis steps within the reach of the finer ones.
  bool overlapsItself() const;

  /// Wide enough for any stride times any extent.
  using Bytes = __int128;

  /// From none to `most` steps of `size` bytes.
  struct Steps {
    Bytes size, most;
  };

private:
  // Each byte is `first`, plus some of each of `steps`, which go `reach` in all.
  Bytes first = 0, reach = -1;
  int count = 0;
  std::array<Steps, KILN_MAX_RANK + 1> steps;
};

/// Whether each element of one is the same memory as that element of the other.
bool coincide(const kiln_tensor &a, const kiln_tensor &b);

} // namespace kiln
