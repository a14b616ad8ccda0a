#pragma once

#include "compiler/Transforms/Passes.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace kiln::hopper {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "compiler/Targets/Hopper/Passes.h.inc"

} // namespace kiln::hopper
