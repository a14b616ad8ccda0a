// Follows each dot from the source to the instructions that it becomes, by its location.
#pragma once

#include "cache/Image.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/MapVector.h"

namespace kiln {

/// From the innermost outwards, and by module: a path must not show in what is cached.
std::vector<std::string> placesOf(mlir::Location location, const Request &request);

class DotLedger {
public:
  /// `module` is in the tile dialect.
  DotLedger(mlir::ModuleOp module, const Request &request);

  /// `module` is the same one, lowered.
  std::vector<Dot> settle(mlir::ModuleOp module) &&;

private:
  llvm::MapVector<mlir::Location, Dot> dots;
};

} // namespace kiln
