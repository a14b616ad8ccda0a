#pragma once

#include <filesystem>

namespace kiln {

/// The NVRTC library that kilnc is to assemble with: KILN_NVRTC, or one that this process has
/// loaded, or the first that is installed. Empty if there is none.
std::filesystem::path findNvrtc();

} // namespace kiln
