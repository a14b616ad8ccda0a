#pragma once

#include "compiler/Target.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"

namespace kiln {

/// The lowering that suits these kernels on `target`. Only workers know what a crew's member is, or
/// a scalar that comes from tiles or from arriving, so with those Hopper does without roles.
mlir::FailureOr<Architecture> architectureFor(mlir::ModuleOp module, const Target &target);

void registerDialects(mlir::DialectRegistry &registry);

/// Makes every pass known by name, for `kiln-opt`.
void registerPasses();

/// Adds the passes that take a module of tile kernels to the LLVM dialect.
void buildPipeline(mlir::OpPassManager &pm, Architecture architecture);

} // namespace kiln
