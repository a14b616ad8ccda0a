#pragma once

#include "compiler/Target.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"

namespace kiln {

void registerDialects(mlir::DialectRegistry &registry);

/// Makes every pass known by name, for `kiln-opt`.
void registerPasses();

/// Adds the passes that take a module of tile kernels to the LLVM dialect.
void buildPipeline(mlir::OpPassManager &pm, Architecture architecture);

} // namespace kiln
