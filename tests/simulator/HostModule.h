#pragma once

#include <deque>
#include <map>
#include <memory>

#include "tests/simulator/Gpu/Instructions.h"

namespace llvm::orc {
class LLJIT;
} // namespace llvm::orc

namespace kiln::simulator {

/// A module of LLVM IR for NVPTX or AMDGPU, compiled for this processor instead. Whatever in it
/// needs a GPU becomes a call to `Block::execute`; the rest, which is one thread's arithmetic,
/// stays as it is.
class HostModule {
public:
  struct Kernel {
    void (*entry)(const void *arguments) = nullptr;
    size_t argumentBytes = 0;
    unsigned maxThreads = 0;
    int residents = 1;
    unsigned maxSharedBytes = 48 * 1024; ///< Until the host asks for more.
  };

  HostModule(const std::string &ir, GlobalMemory &memory);
  ~HostModule();

  std::map<std::string, Kernel> kernels;

private:
  std::deque<Instruction> instructions;
  std::unique_ptr<llvm::orc::LLJIT> jit;
};

} // namespace kiln::simulator
