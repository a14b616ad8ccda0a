#pragma once

#include <nlohmann/json.hpp>

#include "mlir/IR/BuiltinOps.h"

namespace kiln {

/// Checks a schedule and writes it into the module's kernels as attributes, where the passes that
/// care find it. docs/schedules.md lists the keys.
mlir::LogicalResult applySchedule(mlir::ModuleOp module, const nlohmann::json &schedule);

} // namespace kiln
