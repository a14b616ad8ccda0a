// From the caller's tensors to the views that attention's kernels take. Only shapes are checked
// here: the launcher checks dtypes, devices and strides.
#pragma once

#include <initializer_list>
#include <span>

#include <kiln/kiln.h>

namespace kiln::attention {

/// What a GPU's bulk copies need.
constexpr int kBulkAlignment = 16;

/// The axes of q, k, v and out.
enum TensorAxis : uint8_t { kSlab, kToken, kHead, kWidth };

struct Tensor : kiln_tensor {
  bool empty() const;
  /// So many elements of its last axis, from `first`.
  Tensor columns(int64_t first, int64_t count) const;

  const char *name; ///< The caller's name for it.
};

/// One axis of a view.
struct Axis {
  const char *name =
      nullptr; ///< Null if the caller's tensor lacks it, as a packed one lacks slabs.
  int64_t extent = 1;
  bool exact = true; ///< If not, the tensor may have another extent, which the view keeps.
};

using Axes = std::initializer_list<Axis>;

constexpr Axis any(const char *name) { return {.name = name, .exact = false}; }

/// Refuses a tensor that is null or has other axes.
Tensor take(const char *name, const kiln_tensor *given, Axes axes);

/// Also refuses one that overlaps itself.
Tensor takeOutput(const char *name, const kiln_tensor *given, Axes axes);

/// As `take`, but the tensor repeats along each axis where it has one element, and along leading
/// axes that it lacks.
Tensor broadcast(const char *name, const kiln_tensor *given, Axes axes);

/// Integers of 32 or 64 bits, as kernels_src/lib/integers.tile takes them.
Tensor inWords(const Tensor &integers);
/// Likewise floats of 16 or 32 bits, as i16.
Tensor inHalves(const Tensor &floats);

/// The start of a dense tensor of the runtime's own, with other extents.
Tensor reshaped(const Tensor &flat, std::initializer_list<int64_t> extents);

/// A view with no elements, which loads zeros and drops stores.
Tensor nothing(const char *name, kiln_dtype dtype, kiln_device device, int rank);

/// Returns `planned`, once it is certain that the tensor is given if and only if the plan's
/// `option` announces it.
bool isAnnounced(const char *name, const void *given, bool planned, const char *option);

bool needsStrided(const kiln_tensor &tensor);

/// Whether `part` is the first elements of each row of `whole`, in the same memory.
bool isStartOf(const kiln_tensor &whole, const kiln_tensor &part);

} // namespace kiln::attention
