// The space that tuning searches.
#pragma once

#include "runtime/Tuning/Choice.h"

namespace kiln::tuning {

/// The choices one change away from `choice`, which compiled to `image`. Many will not compile: the
/// compiler alone knows a target's limits. One that takes no schedule gets only other constants.
std::vector<Choice> neighbours(const Choice &choice, const Image &image, bool takesSchedule);

} // namespace kiln::tuning
