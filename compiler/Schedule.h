#pragma once

#include <nlohmann/json.hpp>

#include "mlir/IR/BuiltinOps.h"

namespace kiln {

llvm::SmallVector<llvm::StringRef> scheduleKeys();

/// Checks a schedule and writes it into the module's kernels as attributes, where the passes that
/// care find it. docs/schedules.md lists the keys.
mlir::LogicalResult applySchedule(mlir::ModuleOp module, const nlohmann::json &schedule);

/// Applies a `dot_stages` that names the dots, or counts them as the source has them, and erases
/// that key. The dots then lose their names, which would keep equal ones from being merged. Call it
/// before dead dots are removed: which those are may depend on hooks that the schedule's author
/// never saw. A list of another length stays, and must then count the dots that are left.
mlir::LogicalResult stageWrittenDots(mlir::ModuleOp module, nlohmann::json &schedule);

} // namespace kiln
