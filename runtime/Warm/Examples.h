// Calls of attention that span an engine's limits, for the planner to be asked about.
//
// They know nothing of its rules: they only vary all that an engine may vary from call to call.
#pragma once

#include <functional>

#include "runtime/Warm/Engine.h"

namespace kiln::warm {

/// Its tensors have shapes and strides, but no data, and last only until it returns.
using ExampleTaker = std::function<void(const kiln_plan_options &, const kiln_plan_arguments &)>;

/// `layer` has its device, dtypes, layouts and head sizes, and `engine` has no limit of zero.
void forEachExample(const Layer &layer, const Engine &engine, const ExampleTaker &take);

} // namespace kiln::warm
