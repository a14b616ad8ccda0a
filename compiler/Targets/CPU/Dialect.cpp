#include "compiler/Targets/CPU/Dialect.h"

#include "compiler/Targets/CPU/CPUDialect.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/Targets/CPU/CPUOps.cpp.inc"

void kiln::cpu::CPUDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "compiler/Targets/CPU/CPUOps.cpp.inc"
      >();
}
