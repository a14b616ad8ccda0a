// The GPU behind both of the simulator's APIs. Streams are trivial: all work is done on return.
#pragma once

#include <mutex>

#include "tests/simulator/Gpu/Fault.h"
#include "tests/simulator/HostModule.h"

namespace kiln::simulator {

/// So few that every block takes several tickets, even in a small test.
constexpr int kMultiprocessors = 2;

/// Its address is the handle of the one context and of every stream.
struct Device {
  using Sizes = std::array<unsigned, 3>;

  /// Takes the LLVM IR that lies beside such a `file` in the cache.
  HostModule *load(const char *file, const void *image);
  void launch(void *function, Sizes grid, Sizes block, unsigned sharedBytes, void **parameters);

  std::mutex mutex;
  GlobalMemory memory;
  std::deque<HostModule> modules;
  Options options;
};

/// Never destroyed, since a program's own destructors may still free memory.
extern Device &device;

HostModule::Kernel *kernelOf(void *module, const char *name);

// Each call fails in one way, and the API's error string tells the cause.
constexpr int kSuccess = 0, kFailure = 999;
inline thread_local std::string lastFault;

template <typename Work>
int attempt(Work work) try {
  work();
  return kSuccess;
} catch (const std::exception &cause) {
  lastFault = cause.what();
  return kFailure;
}

template <typename T>
int answer(T *place, std::type_identity_t<T> value) {
  *place = value;
  return kSuccess;
}

} // namespace kiln::simulator
