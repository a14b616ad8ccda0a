// The part of HIP that Kiln uses, declared here so that it builds with no ROCm installed.
// tests/runtime/HipHeaderTest.cpp holds all of it against hip_runtime_api.h.
#pragma once

#include <array>
#include <cstddef>

#include "runtime/Devices/DriverCall.h"

namespace kiln::hip {

using Result = int;
using Enum = int;
using Handle = void *; ///< A module, function or stream.

// X(our name, HIP's name, value)
#define KILN_HIP_CONSTANTS(X)                                                                      \
  X(kToDevice, hipMemcpyHostToDevice, 1)                                                           \
  X(kToHost, hipMemcpyDeviceToHost, 2)                                                             \
  X(kCaptureRelaxed, hipStreamCaptureModeRelaxed, 2)                                               \
  X(kHostPortable, hipHostMallocPortable, 1)                                                       \
  X(kHostMapped, hipHostMallocMapped, 2)                                                           \
  X(kHostCoherent, hipHostMallocCoherent, 0x40000000)

// X(our name, the exported symbol, parameters...)
#define KILN_HIP_FUNCTIONS(X)                                                                      \
  X(deviceCount, hipGetDeviceCount, int *)                                                         \
  X(properties, hipGetDevicePropertiesR0600, void *properties, int ordinal)                        \
  X(currentDevice, hipGetDevice, int *ordinal)                                                     \
  X(setDevice, hipSetDevice, int ordinal)                                                          \
  X(synchronize, hipDeviceSynchronize)                                                             \
  X(exchangeCaptureMode, hipThreadExchangeStreamCaptureMode, Enum *mode)                           \
  X(allocate, hipMalloc, void **memory, size_t bytes)                                              \
  X(free, hipFree, void *memory)                                                                   \
  X(allocateHost, hipHostMalloc, void **memory, size_t bytes, unsigned flags)                      \
  X(copy, hipMemcpy, void *to, const void *from, size_t bytes, Enum direction)                     \
  X(fillWords, hipMemsetD32Async, void *to, int word, size_t count, Handle stream)                 \
  X(loadModule, hipModuleLoadData, Handle *module, const void *image)                              \
  X(function, hipModuleGetFunction, Handle *function, Handle module, const char *name)             \
  X(occupancy, hipModuleOccupancyMaxActiveBlocksPerMultiprocessor, int *blocks, Handle function,   \
    int threads, size_t sharedBytes)                                                               \
  X(launch, hipModuleLaunchKernel, Handle function, unsigned gridX, unsigned gridY,                \
    unsigned gridZ, unsigned blockX, unsigned blockY, unsigned blockZ, unsigned sharedBytes,       \
    Handle stream, void **parameters, void **extra)

#define KILN_DEFINE_CONSTANT(name, original, value) constexpr Enum name = value;
KILN_HIP_CONSTANTS(KILN_DEFINE_CONSTANT)
#undef KILN_DEFINE_CONSTANT

/// hipDeviceProp_t from ROCm 6 on, with the fields that Kiln reads. No attribute tells a gfx90a
/// from the chips before it.
struct Properties {
  std::array<char, 256> name;
  std::array<std::byte, 40> beforeShared;
  size_t sharedBytes;
  std::array<std::byte, 84> beforeUnits;
  int computeUnits;
  std::array<std::byte, 768> beforeArchitecture;
  std::array<char, 256> architecture; ///< Such as "gfx942:sramecc+:xnack-".
  std::array<std::byte, 56> rest;
};

/// Throws a `Failure` that names the call and HIP's reason, unless `result` is success.
void check(Result result, const char *call);

struct Driver {
#define KILN_DECLARE_CALL(name, symbol, ...) DriverCall<check, Result(__VA_ARGS__)> name{#symbol};
  KILN_HIP_FUNCTIONS(KILN_DECLARE_CALL)
#undef KILN_DECLARE_CALL
  const char *(*errorString)(Result) = nullptr;
};

/// Loads libamdhip64 on first use.
const Driver &driver();

} // namespace kiln::hip
