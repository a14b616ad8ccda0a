// The options that a call's tensors state by themselves: types, sizes, layouts and announcements.
#pragma once

#include "runtime/Attention/Declarations.h"

namespace kiln::attention {

/// Fills in those that are zero, and refuses tensors that need or exclude one another. After it q,
/// k and v are there, and have their ranks. The run checks the rest.
void inferFromTensors(Values &values, const Arguments &arguments);

/// Whether a plan must be strided to take any of these, some of which may be null.
bool needStrided(std::initializer_list<const kiln_tensor *> tensors);

/// Of a tensor whose last axes are tokens, heads and width.
inline int64_t tokensOf(const kiln_tensor &tensor) { return tensor.shape[tensor.rank - 3]; }
inline int64_t headsOf(const kiln_tensor &tensor) { return tensor.shape[tensor.rank - 2]; }
inline int64_t widthOf(const kiln_tensor &tensor) { return tensor.shape[tensor.rank - 1]; }

} // namespace kiln::attention
