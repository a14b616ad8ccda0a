// From a variant that was recorded on any device to those that the same calls need on another.
//
// The planner makes the same choices for all targets but these. On the CPU, backward may take one
// pass, and decode has lower tiles and takes f32. On sm_90a, one kernel gives the gradients of both
// k and v for wider heads.
#pragma once

#include "runtime/Attention/Modules.h"

namespace kiln::attention {

/// There is at least one. A variant does not tell all about its call, so some may never be used.
std::vector<Module> counterpartsOf(const Module &recorded, Target target);

} // namespace kiln::attention
