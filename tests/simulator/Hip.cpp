// HIP's runtime, as far as Kiln uses it.

#include <algorithm>
#include <bit>

#include "runtime/Devices/HIP/Driver.h"
#include "tests/simulator/Device.h"

using namespace kiln::hip;
using namespace kiln::simulator;

template <typename Work>
static Result onDevice(Work work) {
  const std::scoped_lock lock(device.mutex);
  return attempt(work);
}

static std::byte *bytesAt(const void *memory, size_t bytes) {
  return device.memory.at(std::bit_cast<uint64_t>(memory), bytes);
}

// NOLINTBEGIN(readability-identifier-naming): the names are HIP's.
extern "C" {

// A definition below that strays from the runtime's declaration does not compile.
#define KILN_DECLARE_FUNCTION(name, symbol, ...) Result symbol(__VA_ARGS__);
KILN_HIP_FUNCTIONS(KILN_DECLARE_FUNCTION)
#undef KILN_DECLARE_FUNCTION

const char *hipGetErrorString(Result) { return lastFault.c_str(); }
Result hipGetDeviceCount(int *count) { return answer(count, Chip::current().isAmd() ? 1 : 0); }
Result hipGetDevice(int *ordinal) { return answer(ordinal, 0); }
Result hipSetDevice(int) { return kSuccess; }
Result hipDeviceSynchronize() { return kSuccess; }
Result hipThreadExchangeStreamCaptureMode(Enum *) { return kSuccess; }

Result hipGetDevicePropertiesR0600(void *place, int) {
  const Chip chip = Chip::current();
  Properties properties{.name = {"Simulated GPU"},
                        .sharedBytes = static_cast<size_t>(chip.sharedBytes()),
                        .computeUnits = kMultiprocessors};
  std::ranges::copy(chip.name + ":sramecc+:xnack-", properties.architecture.begin());
  return answer(static_cast<Properties *>(place), properties);
}

Result hipMalloc(void **memory, size_t bytes) {
  return onDevice([&] { *memory = std::bit_cast<void *>(device.memory.allocate(bytes)); });
}

Result hipHostMalloc(void **memory, size_t bytes, unsigned) { return hipMalloc(memory, bytes); }

Result hipFree(void *memory) {
  return onDevice([&] { device.memory.free(std::bit_cast<uint64_t>(memory)); });
}

Result hipMemcpy(void *to, const void *from, size_t bytes, Enum direction) {
  return onDevice([&] {
    bytesAt(direction == kToDevice ? to : from, bytes);
    std::memcpy(to, from, bytes);
  });
}

Result hipMemsetD32Async(void *to, int word, size_t count, Handle) {
  return onDevice([&] {
    std::fill_n(reinterpret_cast<int *>(bytesAt(to, count * sizeof(word))), count, word);
  });
}

Result hipModuleLoadData(Handle *module, const void *image) {
  return onDevice([&] { *module = device.load("kernel.hsaco", image); });
}

Result hipModuleGetFunction(Handle *function, Handle module, const char *name) {
  return onDevice([&] {
    kernelOf(module, name)->maxSharedBytes = Chip::current().sharedBytes();
    *function = kernelOf(module, name);
  });
}

Result hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Handle, int, size_t) {
  return answer(blocks, 1);
}

Result hipModuleLaunchKernel(Handle function, unsigned gridX, unsigned gridY, unsigned gridZ,
                             unsigned blockX, unsigned blockY, unsigned blockZ,
                             unsigned sharedBytes, Handle, void **parameters, void **) {
  return onDevice([&] {
    device.launch(function, {gridX, gridY, gridZ}, {blockX, blockY, blockZ}, sharedBytes,
                  parameters);
  });
}

} // extern "C"
// NOLINTEND(readability-identifier-naming)
