#include "runtime/Attention/Run/Workspace.h"

#include <bit>

#include "runtime/Devices/Device.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {
namespace {

/// A cache line of a GPU.
constexpr int kPartAlignment = 128;
constexpr int64_t kMoreThanAnyMemory = int64_t{1} << 62;

int64_t saturated(__int128 bytes) {
  return static_cast<int64_t>(std::clamp<__int128>(bytes, 0, kMoreThanAnyMemory));
}

int64_t roundedUp(int64_t bytes, int alignment) { return (bytes + alignment - 1) & -alignment; }

} // namespace

Tensor Workspace::carve(kiln_dtype dtype, Axes axes, int rowAlignment) {
  const int element = std::ranges::find(kDtypes, dtype, &Dtype::code)->bytes;
  Tensor part{{nullptr, dtype, device, static_cast<int32_t>(axes.size())}, "workspace"};
  int64_t size = element;
  for (int index = part.rank - 1; index >= 0; --index) {
    const Axis &axis = axes.begin()[index];
    part.shape[index] = axis.extent;
    if (!axis.name)
      continue;
    part.strides[index] = size / element;
    size = roundedUp(saturated(__int128{size} * axis.extent), rowAlignment);
  }
  if (size > 0) {
    const int64_t start = roundedUp(static_cast<int64_t>(used), kPartAlignment);
    part.data = std::bit_cast<void *>(std::bit_cast<uintptr_t>(options.workspace) + start);
    used = saturated(__int128{start} + size);
  }
  return part;
}

void Workspace::check(const char *advice) const {
  if (used > 0)
    checkedWorkspace(options, used, advice);
}

} // namespace kiln::attention
