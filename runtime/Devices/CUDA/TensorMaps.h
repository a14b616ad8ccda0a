#pragma once

#include "cache/Image.h"
#include "runtime/Devices/ArgumentBlock.h"
#include "runtime/Devices/CUDA/Contexts.h"
#include "runtime/Support/Dtype.h"

namespace kiln::cuda {

/// TMA moves rows of bytes that start on multiples of this.
constexpr int kTmaGrain = 16;

/// Encodes one tensor map of a kernel at each launch.
class TensorMapEncoder {
public:
  /// A map cannot have an extent of zero, so that of an empty view points at the context's blanks.
  TensorMapEncoder(const Kernel &kernel, const TensorMap &map, Contexts &contexts);

  /// From the view in `block`, into `block`. Its alignment has been checked.
  void encode(ArgumentBlock &block) const;

private:
  static constexpr int kMaxRank = 5;

  const Parameter &parameter;
  const TensorMap &map;
  Dtype dtype;
  int rank;
  Contexts &contexts;
};

/// cuda.h describes only strides that grow from axis to axis, though TMA follows any. Kiln's are
/// zero where a view is broadcast, in any order where it is permuted, and overlap where a map
/// slides. This asks the driver, in the current context, for a map of `data` with all three.
bool encodesAnyStrides(Address data);

} // namespace kiln::cuda
