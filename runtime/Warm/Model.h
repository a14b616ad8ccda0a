// What a Hugging Face config.json says of a model's attention.
#pragma once

#include <string>

#include "runtime/Warm/Engine.h"

namespace kiln::warm {

/// One of each kind of layer. A `dtype` other than zero replaces the config's own. It warns of the
/// layers that it cannot work out, and an error names the field that is missing or bad.
std::vector<Layer> readModel(const char *config, std::string_view name, kiln_dtype dtype);

} // namespace kiln::warm
