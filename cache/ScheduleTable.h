// Reads a kernel's schedule table, whose format is in docs/schedules.md.
#pragma once

#include "cache/Sources.h"

namespace kiln {

/// The first row that suits, with what its groups hand down, or null. Throws `SourceError` for a
/// mistake in any row.
nlohmann::json scheduleRowFor(const Variant &variant, const SourceFile &table);

} // namespace kiln
