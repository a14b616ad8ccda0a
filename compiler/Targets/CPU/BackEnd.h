#pragma once

#include "compiler/Codegen/BackEnd.h"
#include "compiler/Targets/CPU/Processor.h"

namespace kiln::cpu {

BackEnd backEndFor(const Processor &processor);

} // namespace kiln::cpu
