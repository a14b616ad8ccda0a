// CUDA's driver API, as far as Kiln uses it.

#include "runtime/Devices/CUDA/Driver.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <utility>

#include "tests/simulator/Device.h"

using namespace kiln::cuda;
using namespace kiln::simulator;

namespace {

thread_local int contextDepth = 0;

template <typename Work>
Result inContext(Work work) {
  return attempt([&] {
    if (contextDepth == 0)
      fault("no context is current");
    const std::scoped_lock lock(device.mutex);
    work();
  });
}

uint32_t elementBytes(Enum dtype) {
  // By CUtensorMapDataType: u8, u16, u32, i32, u64, i64, f16, f32, f64, bf16.
  constexpr std::array<uint32_t, 10> kBytes{1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
  if (static_cast<size_t>(dtype) >= kBytes.size())
    fault("there is no model for data type {}", dtype);
  return kBytes[dtype];
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
extern "C" {

// A definition below that strays from the runtime's declaration does not compile.
#define KILN_DECLARE_FUNCTION(name, symbol, ...) Result symbol(__VA_ARGS__);
KILN_CUDA_FUNCTIONS(KILN_DECLARE_FUNCTION)
#undef KILN_DECLARE_FUNCTION

//===- The device ---------------------------------------------------------------------------===//

Result cuInit(unsigned) { return kSuccess; }
Result cuGetErrorName(Result, const char **name) { return answer(name, "simulated"); }
Result cuGetErrorString(Result, const char **cause) { return answer(cause, lastFault.c_str()); }
Result cuDriverGetVersion(int *version) { return answer(version, device.options.cudaVersion); }
Result cuDeviceGetCount(int *count) { return answer(count, Chip::current().isAmd() ? 0 : 1); }
Result cuDeviceGet(int *device, int ordinal) { return answer(device, ordinal); }

Result cuDeviceGetName(char *name, int bytes, int) {
  std::snprintf(name, bytes, "Simulated GPU");
  return kSuccess;
}

Result cuDeviceGetAttribute(int *value, Enum attribute, int) {
  switch (attribute) {
  case kMultiprocessorCount:
    return answer(value, kMultiprocessors);
  case kCapabilityMajor:
    return answer(value, Chip::current().capability() / 10);
  case kCapabilityMinor:
    return answer(value, Chip::current().capability() % 10);
  case kIsIntegrated:
    return answer(value, Chip::current().capability() == 87);
  case kMostSharedBytes:
    return answer(value, Chip::current().sharedBytes());
  default:
    return attempt([&] { fault("there is no model for attribute {}", attribute); });
  }
}

//===- Contexts and streams -----------------------------------------------------------------===//

Result cuDevicePrimaryCtxRetain(Handle *context, int) { return answer(context, &device); }
Result cuCtxGetCurrent(Handle *context) {
  return answer(context, contextDepth ? &device : nullptr);
}

Result cuCtxGetDevice(int *ordinal) { return answer(ordinal, 0); }
Result cuCtxGetId(Handle, unsigned long long *identity) { return answer(identity, 1); }

Result cuCtxPushCurrent_v2(Handle) {
  ++contextDepth;
  return kSuccess;
}

Result cuCtxPopCurrent_v2(Handle *context) {
  return inContext([&] {
    --contextDepth;
    *context = &device;
  });
}

Result cuCtxSynchronize() {
  return inContext([] {});
}
Result cuThreadExchangeStreamCaptureMode(Enum *) { return kSuccess; }
Result cuStreamCreate(Handle *stream, unsigned) {
  return inContext([&] { *stream = &device; });
}
Result cuStreamGetCtx(Handle, Handle *context) { return answer(context, &device); }
Result cuStreamSynchronize(Handle) { return kSuccess; }
Result cuStreamDestroy_v2(Handle) { return kSuccess; }

//===- Memory -------------------------------------------------------------------------------===//

Result cuMemAlloc_v2(Address *memory, size_t bytes) {
  return inContext([&] {
    if (bytes == 0)
      fault("an allocation cannot be empty");
    *memory = device.memory.allocate(bytes);
  });
}

Result cuMemHostAlloc(void **memory, size_t bytes, unsigned) {
  return inContext([&] { *memory = std::bit_cast<void *>(device.memory.allocate(bytes)); });
}

Result cuMemFree_v2(Address memory) {
  return inContext([&] { device.memory.free(memory); });
}

/// Kiln does not call this. It is for tests whose tensors come from PyTorch's CPU allocator.
Result cuMemHostRegister_v2(void *memory, size_t bytes, unsigned) {
  const std::scoped_lock lock(device.mutex);
  device.memory.adopt(std::bit_cast<uint64_t>(memory), bytes);
  return kSuccess;
}

Result cuMemcpyHtoD_v2(Address to, const void *from, size_t bytes) {
  return inContext([&] { std::memcpy(device.memory.at(to, bytes), from, bytes); });
}

Result cuMemcpyDtoH_v2(void *to, Address from, size_t bytes) {
  return inContext([&] { std::memcpy(to, device.memory.at(from, bytes), bytes); });
}

Result cuMemsetD32Async(Address to, unsigned word, size_t count, Handle) {
  return inContext([&] {
    std::byte *words = device.memory.at(to, count * sizeof(word), sizeof(word));
    std::fill_n(reinterpret_cast<unsigned *>(words), count, word);
  });
}

Result cuTensorMapEncodeTiled(void *place, Enum dtype, uint32_t rank, void *data,
                              const uint64_t *extents, const uint64_t *strides, const uint32_t *box,
                              const uint32_t *steps, Enum interleave, Enum swizzle, Enum,
                              Enum fill) {
  return inContext([&] {
    if (rank == 0 || rank > kMaxRank)
      fault("rank {} must be from 1 to 5", rank);
    if (interleave != 0 || fill != 0 || static_cast<unsigned>(swizzle) > 3 ||
        std::cmp_not_equal(std::count(steps, steps + rank, 1), rank))
      fault("there is no model for this interleave, fill, swizzle or element stride");

    TensorMap map{.rank = rank,
                  .elementBytes = elementBytes(dtype),
                  .swizzleBytes = kGrainBytes << swizzle,
                  .data = std::bit_cast<uint64_t>(data)};
    std::copy_n(extents, rank, map.extents.begin());
    std::copy_n(strides, rank - 1, map.strides.begin() + 1);
    std::copy_n(box, rank, map.box.begin());
    map.encode(place);
  });
}

//===- Kernels ------------------------------------------------------------------------------===//

Result cuLibraryLoadData(Handle *library, const void *image, Enum *, void **, unsigned, Enum *,
                         void **, unsigned) {
  return inContext([&] { *library = device.load("kernel.ptx", image); });
}

Result cuLibraryUnload(Handle) { return kSuccess; }

Result cuLibraryGetKernel(Handle *kernel, Handle library, const char *name) {
  return inContext([&] { *kernel = kernelOf(library, name); });
}

Result cuKernelGetFunction(Handle *function, Handle kernel) {
  return inContext([&] { *function = kernel; });
}

Result cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Handle, int, size_t) {
  return answer(blocks, 1);
}

Result cuKernelSetAttribute(Enum attribute, int value, Handle kernel, int) {
  return inContext([&] {
    if (attribute != kMaxDynamicSharedBytes)
      fault("there is no model for attribute {}", attribute);
    if (value < 0 || value > Chip::current().sharedBytes())
      fault("a block cannot have {} bytes of shared memory", value);
    static_cast<HostModule::Kernel *>(kernel)->maxSharedBytes = value;
  });
}

Result cuLaunchKernelEx(const void *given, Handle function, void **parameters, void **) {
  const auto *config = static_cast<const LaunchConfig *>(given);
  return inContext([&] {
    device.launch(function, config->blocks, config->threads, config->sharedBytes, parameters);
  });
}

} // extern "C"
// NOLINTEND(readability-identifier-naming)
