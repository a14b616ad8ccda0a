// The kernels that serving a model takes.
#pragma once

#include <set>

#include "tools/Commands.h"
#include "tools/Report.h"
#include "tools/Warm/Model.h"

namespace kiln::tool {

/// Each as `kiln_bundle_add` takes it.
using Variants = std::set<Json>;

/// Those of causal attention on a paged cache and on packed tokens, as the Python package plans it
/// for any batch, and those that fill the cache and merge results.
Variants variantsFor(const Model &model, const WarmOptions &options, kiln_device device);

} // namespace kiln::tool
