// From LLVM IR to what the CUDA driver loads.
#pragma once

#include "cache/Image.h"
#include "compiler/Codegen/BackEnd.h"
#include "compiler/Target.h"

namespace kiln {

BackEnd ptxBackEnd(const Target &target, llvm::ArrayRef<Dot> dots = {});

/// Assembles the image's kernel.ptx with the NVRTC library at `nvrtcPath`, and makes kernel.cubin
/// the loadable. If that fails the image gains a warning, and the driver is left to assemble.
/// False if no assembler could succeed, since one instruction needs more registers than there are.
bool assemblePtx(Image &image, const Target &target, const std::string &nvrtcPath);

/// Notes what `ptxas -v` said: each kernel's registers and spills, and a warning for whatever
/// makes a kernel slower than its schedule promises.
void readAssemblerLog(Image &image, llvm::StringRef log);

} // namespace kiln
