// The search for a faster schedule: from the table's row, one change at a time, while that pays.
#pragma once

#include <kiln/kiln.h>
#include <nlohmann/json.hpp>

namespace kiln::tuning {

/// Returns the report that docs/tuning.md describes.
nlohmann::json tune(const kiln_tune_options &options);

} // namespace kiln::tuning
