// A schedule for a kernel that has none, where the defaults do not fit or spill registers.
#pragma once

#include "compiler/Driver/Compile.h"

namespace kiln {

/// As `compile`. The image's `row` holds any schedule that this has found.
Outcome compileToFit(const Request &request, const CompileOptions &options);

} // namespace kiln
