// From LLVM IR to what HIP loads, with no ROCm installed.
#pragma once

#include "cache/Image.h"
#include "compiler/Codegen/BackEnd.h"
#include "compiler/Target.h"

namespace kiln {

BackEnd amdgcnBackEnd(const Target &target);

/// Assembles and links the image's kernel.amdgcn, makes kernel.hsaco the loadable, and notes each
/// kernel's registers and spills.
void assembleAmdgcn(Image &image, const Target &target);

} // namespace kiln
