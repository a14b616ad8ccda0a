// The options that an engine adds to some of a model's calls, of which no config tells.
#pragma once

#include <string_view>

#include "runtime/Warm/Engine.h"

namespace kiln::warm {

/// The layers, and then a copy of them for each entry of `also`, which is as in kiln_engine.
std::vector<Layer> withVariations(const std::vector<Layer> &layers, std::string_view also);

} // namespace kiln::warm
