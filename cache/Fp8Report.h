// Whether cached code multiplies in fp8. docs/fp8.md describes the reports.
#pragma once

#include "cache/Store.h"

namespace kiln {

nlohmann::json reportFp8(const Entry &entry, const std::string &path);
nlohmann::json reportFp8(const Store &store);

} // namespace kiln
