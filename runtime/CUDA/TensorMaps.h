#pragma once

#include "cache/Image.h"
#include "runtime/ArgumentBlock.h"
#include "runtime/CUDA/Driver.h"
#include "runtime/Dtype.h"

namespace kiln::cuda {

/// TMA moves rows of bytes that start on multiples of this.
constexpr int kTmaGrain = 16;

/// Encodes one tensor map of a kernel at each launch.
class TensorMapEncoder {
public:
  /// A map cannot have an extent of zero, so that of an empty view points at `blanks` instead: two
  /// grains of device memory, one of zeros to load from and then one to store into.
  TensorMapEncoder(const Kernel &kernel, const TensorMap &map, Address blanks);

  /// From the view in `block`, into `block`. Its alignment has been checked.
  void encode(ArgumentBlock &block) const;

private:
  static constexpr int kMaxRank = 5;

  const Parameter &parameter;
  const TensorMap &map;
  Dtype dtype;
  int rank;
  Address blank;
};

} // namespace kiln::cuda
