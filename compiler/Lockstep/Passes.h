#pragma once

#include "compiler/Lockstep/Hardware.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"

namespace kiln::lockstep {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "compiler/Lockstep/Passes.h.inc"

} // namespace kiln::lockstep
