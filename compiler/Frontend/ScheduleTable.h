// Reads a kernel's schedule table, whose format is in docs/schedules.md.
#pragma once

#include "cache/Image.h"
#include "compiler/Frontend/Constants.h"

namespace kiln::frontend {

/// The first row of the request's table that suits, with what its groups hand down, and without the
/// constants that the request gives. It is empty if there is no such row, or no table. `constants`
/// are those of the request alone. Throws `SourceError` for a mistake in any row.
Row chooseRow(const Request &request, Constants constants);

} // namespace kiln::frontend
