// From a variant that was recorded on any device to those that the same calls need on another.
//
// The planner makes the same choices for all devices but two. On the CPU, backward may take one
// pass, and decode has lower tiles and takes f32.
#pragma once

#include "runtime/Attention/Modules.h"

namespace kiln::attention {

/// There is at least one. A variant does not tell all about its call, so some may never be used.
std::vector<Module> counterpartsOf(const Module &recorded, kiln_device_type device);

} // namespace kiln::attention
