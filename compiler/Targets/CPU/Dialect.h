#pragma once

#include "compiler/Dialect/Tile/Tile.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include "compiler/Targets/CPU/CPUDialect.h.inc"
#define GET_OP_CLASSES
#include "compiler/Targets/CPU/CPUOps.h.inc"
