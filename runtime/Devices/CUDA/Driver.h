// The part of CUDA's driver API that Kiln uses, declared here so that it builds with no CUDA
// installed. tests/runtime/CudaHeaderTest.cpp holds all of it against cuda.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "runtime/Devices/DriverCall.h"

namespace kiln::cuda {

using Result = int;
using Enum = int;
using Handle = void *; ///< A context, library, kernel, function or stream.
using Address = unsigned long long;

struct LaunchAttribute {
  Enum id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> blocks, threads;
  unsigned sharedBytes;
  Handle stream;
  LaunchAttribute *attributes;
  unsigned attributeCount;
};

// X(our name, cuda.h's name, value)
#define KILN_CUDA_CONSTANTS(X)                                                                     \
  X(kInvalidValue, CUDA_ERROR_INVALID_VALUE, 1)                                                    \
  X(kIsIntegrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, 18)                                             \
  X(kMultiprocessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                            \
  X(kCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                            \
  X(kCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                            \
  X(kMostSharedBytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                   \
  X(kMaxDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                    \
  X(kStartEarly, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)                         \
  X(kErrorLog, CU_JIT_ERROR_LOG_BUFFER, 5)                                                         \
  X(kErrorLogBytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)                                         \
  X(kStreamNonBlocking, CU_STREAM_NON_BLOCKING, 1)                                                 \
  X(kCaptureRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                            \
  X(kHostPortable, CU_MEMHOSTALLOC_PORTABLE, 1)                                                    \
  X(kHostMapped, CU_MEMHOSTALLOC_DEVICEMAP, 2)                                                     \
  X(kMapU8, CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                                                      \
  X(kMapU16, CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                                                    \
  X(kMapI32, CU_TENSOR_MAP_DATA_TYPE_INT32, 3)                                                     \
  X(kMapU64, CU_TENSOR_MAP_DATA_TYPE_UINT64, 4)                                                    \
  X(kMapF16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 6)                                                   \
  X(kMapF32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 7)                                                   \
  X(kMapBF16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 9)                                                 \
  X(kInterleaveNone, CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                                             \
  X(kSwizzleNone, CU_TENSOR_MAP_SWIZZLE_NONE, 0)                                                   \
  X(kSwizzle32, CU_TENSOR_MAP_SWIZZLE_32B, 1)                                                      \
  X(kSwizzle64, CU_TENSOR_MAP_SWIZZLE_64B, 2)                                                      \
  X(kSwizzle128, CU_TENSOR_MAP_SWIZZLE_128B, 3)                                                    \
  X(kPromote128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)                                            \
  X(kFillZeros, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

// X(our name, the exported symbol, parameters...)
#define KILN_CUDA_FUNCTIONS(X)                                                                     \
  X(init, cuInit, unsigned flags)                                                                  \
  X(errorName, cuGetErrorName, Result, const char **)                                              \
  X(errorString, cuGetErrorString, Result, const char **)                                          \
  X(version, cuDriverGetVersion, int *)                                                            \
  X(deviceCount, cuDeviceGetCount, int *)                                                          \
  X(device, cuDeviceGet, int *device, int ordinal)                                                 \
  X(deviceName, cuDeviceGetName, char *name, int bytes, int device)                                \
  X(deviceAttribute, cuDeviceGetAttribute, int *value, Enum attribute, int device)                 \
  X(retainPrimaryContext, cuDevicePrimaryCtxRetain, Handle *context, int device)                   \
  X(currentContext, cuCtxGetCurrent, Handle *context)                                              \
  X(currentDevice, cuCtxGetDevice, int *device)                                                    \
  X(contextIdentity, cuCtxGetId, Handle context, unsigned long long *identity)                     \
  X(pushContext, cuCtxPushCurrent_v2, Handle context)                                              \
  X(popContext, cuCtxPopCurrent_v2, Handle *context)                                               \
  X(synchronize, cuCtxSynchronize)                                                                 \
  X(exchangeCaptureMode, cuThreadExchangeStreamCaptureMode, Enum *mode)                            \
  X(createStream, cuStreamCreate, Handle *stream, unsigned flags)                                  \
  X(streamContext, cuStreamGetCtx, Handle stream, Handle *context)                                 \
  X(synchronizeStream, cuStreamSynchronize, Handle stream)                                         \
  X(destroyStream, cuStreamDestroy_v2, Handle stream)                                              \
  X(allocate, cuMemAlloc_v2, Address *memory, size_t bytes)                                        \
  X(free, cuMemFree_v2, Address memory)                                                            \
  X(allocateHost, cuMemHostAlloc, void **memory, size_t bytes, unsigned flags)                     \
  X(copyIn, cuMemcpyHtoD_v2, Address to, const void *from, size_t bytes)                           \
  X(copyOut, cuMemcpyDtoH_v2, void *to, Address from, size_t bytes)                                \
  X(fillWords, cuMemsetD32Async, Address to, unsigned word, size_t count, Handle stream)           \
  X(loadLibrary, cuLibraryLoadData, Handle *library, const void *image, Enum *assemblerOptions,    \
    void **assemblerValues, unsigned assemblerCount, Enum *options, void **values, unsigned count) \
  X(unloadLibrary, cuLibraryUnload, Handle library)                                                \
  X(kernel, cuLibraryGetKernel, Handle *kernel, Handle library, const char *name)                  \
  X(function, cuKernelGetFunction, Handle *function, Handle kernel)                                \
  X(setAttribute, cuKernelSetAttribute, Enum attribute, int value, Handle kernel, int device)      \
  X(occupancy, cuOccupancyMaxActiveBlocksPerMultiprocessor, int *blocks, Handle function,          \
    int threads, size_t sharedBytes)                                                               \
  X(encodeTensorMap, cuTensorMapEncodeTiled, void *map, Enum dtype, uint32_t rank, void *data,     \
    const uint64_t *extents, const uint64_t *strides, const uint32_t *box, const uint32_t *steps,  \
    Enum interleave, Enum swizzle, Enum promotion, Enum fill)                                      \
  X(launch, cuLaunchKernelEx, const void *config, Handle function, void **parameters, void **extra)

// The same, for those that a driver for CUDA 12.0 lacks.
#define KILN_CUDA_LATER_FUNCTIONS(X)                                                               \
  X(greenContext, cuStreamGetGreenCtx, Handle stream, Handle *context)

#define KILN_DEFINE_CONSTANT(name, original, value) constexpr Enum name = value;
KILN_CUDA_CONSTANTS(KILN_DEFINE_CONSTANT)
#undef KILN_DEFINE_CONSTANT

/// Throws a `Failure` that names the call and the driver's reason, unless `result` is success.
void check(Result result, const char *call);

struct Driver {
#define KILN_DECLARE_CALL(name, symbol, ...) DriverCall<check, Result(__VA_ARGS__)> name{#symbol};
  KILN_CUDA_FUNCTIONS(KILN_DECLARE_CALL)
  KILN_CUDA_LATER_FUNCTIONS(KILN_DECLARE_CALL)
#undef KILN_DECLARE_CALL
};

/// Loads and starts libcuda.so.1 on first use.
const Driver &driver();

/// The release of CUDA that the driver is for, such as 12040.
int driverVersion();
/// Such as "12.4".
std::string spellVersion(int version);

} // namespace kiln::cuda
