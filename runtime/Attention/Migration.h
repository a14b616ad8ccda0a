// From a variant that a cache or bundle has recorded to those that the same calls need today on
// a GPU. Counterparts.h goes on from there.
#pragma once

#include "runtime/Attention/Modules.h"

namespace kiln::attention {

/// The first is `recorded` itself, in today's terms. A variant does not say whether its call was
/// trained, or quantised by Kiln, so some of the others may never be used.
std::vector<Module> successorsOf(Module recorded);

} // namespace kiln::attention
