#include "runtime/Devices/Overlap.h"

#include <algorithm>
#include <bit>
#include <span>

#include "runtime/Support/Dtype.h"

namespace kiln {
namespace {

using Bytes = Footprint::Bytes;
using Steps = Footprint::Steps;

/// Zero for a tensor that has no elements, or that a launch would refuse.
int elementBytes(const kiln_tensor &tensor) {
  const auto *dtype = std::ranges::find(kDtypes, tensor.dtype, &Dtype::code);
  const auto isExtent = [](int64_t extent) { return extent > 0 && extent <= INT32_MAX; };
  const bool isReal = dtype != kDtypes.end() && tensor.rank >= 0 && tensor.rank <= KILN_MAX_RANK &&
                      std::all_of(tensor.shape, tensor.shape + tensor.rank, isExtent);
  return isReal ? dtype->bytes : 0;
}

/// Whether some of `steps`, which fall in size and go `reach` in all, add up to `distance`.
bool addUpTo(std::span<const Steps> steps, Bytes reach, Bytes distance, int &patience) {
  if (steps.empty() || --patience < 0)
    return distance == 0 || patience < 0;
  const auto [size, most] = steps.front();
  const Bytes rest = reach - size * most;
  for (Bytes taken = std::min(most, distance / size); taken >= 0; --taken) {
    if (distance - taken * size > rest)
      break;
    if (addUpTo(steps.subspan(1), rest, distance - taken * size, patience))
      return true;
  }
  return false;
}

} // namespace

Footprint::Footprint(const kiln_tensor &tensor) {
  const int bytes = elementBytes(tensor);
  if (bytes == 0)
    return;
  first = std::bit_cast<uintptr_t>(tensor.data);
  const auto add = [&](Bytes stride, Bytes most) {
    if (most == 0)
      return;
    steps[count++] = {std::max(stride, -stride), most};
    first += std::min<Bytes>(stride, 0) * most;
    reach += std::max(stride, -stride) * most;
  };
  reach = 0;
  add(1, bytes - 1);
  for (int axis = 0; axis < tensor.rank; ++axis)
    add(Bytes{tensor.strides[axis]} * bytes, tensor.shape[axis] - 1);
}

// They meet if steps up from the first byte of one, and down from the last of the other, cover the
// distance between those two.
bool Footprint::overlaps(const Footprint &other) const {
  const Bytes distance = other.first + other.reach - first;
  if (reach < 0 || other.reach < 0 || distance < 0 || distance > reach + other.reach)
    return false;

  std::array<Steps, size_t{2} * (KILN_MAX_RANK + 1)> both{};
  std::copy_n(other.steps.begin(), other.count, std::copy_n(steps.begin(), count, both.begin()));
  std::ranges::sort(both, std::greater(), &Steps::size);
  size_t kept = 0;
  for (const Steps &next : both) {
    if (next.size == 0)
      continue;
    // Where finer steps fill the gaps between coarser ones, the two are one run of the finer.
    Steps joined = next;
    for (; kept > 0; --kept) {
      const Steps &last = both[kept - 1];
      if (last.size % joined.size != 0 || last.size > joined.size * (joined.most + 1))
        break;
      joined.most += last.size / joined.size * last.most;
    }
    both[kept++] = joined;
  }
  int patience = 1 << 16;
  return addUpTo(std::span(both).first(kept), reach + other.reach, distance, patience);
}

bool Footprint::overlapsItself() const {
  const std::span all(steps.data(), count);
  return std::ranges::any_of(all, [&](const Steps &axis) {
    Bytes finer = 0;
    for (const Steps &other : all)
      finer += &other != &axis && other.size <= axis.size ? other.size * other.most : 0;
    return axis.size <= finer;
  });
}

bool coincide(const kiln_tensor &a, const kiln_tensor &b) {
  if (a.data != b.data || a.rank != b.rank || elementBytes(a) != elementBytes(b))
    return false;
  for (int axis = 0; axis < a.rank; ++axis)
    if (a.shape[axis] != b.shape[axis] || (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]))
      return false;
  return true;
}

} // namespace kiln
