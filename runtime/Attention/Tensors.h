// From the caller's tensors to the views that attention's kernels take. Only shapes are checked
// here: the launcher checks dtypes, devices and strides.
#pragma once

#include <initializer_list>
#include <span>

#include <kiln/kiln.h>

namespace kiln::attention {

struct Tensor : kiln_tensor {
  bool empty() const;

  const char *name = nullptr; ///< The caller's name for it. Null if there is no tensor.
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

/// A view with no elements, which loads zeros and drops stores.
Tensor nothing(const char *name, kiln_dtype dtype, kiln_device device, int rank);

/// Refuses an output that shares memory with another, or with an input. Those that are null or have
/// no name are passed over.
void expectApart(std::span<const Tensor *const> outputs, std::span<const Tensor *const> inputs);

/// Returns `planned`, once it is certain that the tensor is given if and only if the plan's
/// `option` announces it.
bool isAnnounced(const char *name, const kiln_tensor *given, bool planned, const char *option);

bool needsStrided(const kiln_tensor &tensor);

} // namespace kiln::attention
