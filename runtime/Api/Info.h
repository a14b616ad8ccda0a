#pragma once

#include <nlohmann/json.hpp>

namespace kiln {

/// What Kiln finds on this machine, for `kiln_info`.
nlohmann::json describeInstallation();

} // namespace kiln
