#include "tests/runtime/RecordingCuda.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>

#include "runtime/Devices/CUDA/Driver.h"

using namespace kiln::cuda;
using std::to_string;

namespace kiln::test {

static thread_local std::vector<Handle> contexts;

Recording &recording() {
  static Recording instance;
  return instance;
}

size_t contextDepth() { return contexts.size(); }

void pushContext(intptr_t context) { contexts.push_back(std::bit_cast<Handle>(context)); }
void popContext() { contexts.pop_back(); }

static std::mutex livesMutex;
/// How often each context has been destroyed or made again. It is alive while that is even.
static std::map<intptr_t, unsigned> lives;

static unsigned lifeOf(Handle context) {
  const std::scoped_lock lock(livesMutex);
  return lives[std::bit_cast<intptr_t>(context)];
}

static bool isAlive(Handle context) { return lifeOf(context) % 2 == 0; }

void destroyContext(intptr_t context) {
  const std::scoped_lock lock(livesMutex);
  lives[context] |= 1;
}

void makeContext(intptr_t context) {
  const std::scoped_lock lock(livesMutex);
  lives[context] += lives[context] % 2;
}

static std::string number(Handle handle) { return to_string(std::bit_cast<intptr_t>(handle)); }

static int currentDevice() {
  return static_cast<int>(std::bit_cast<intptr_t>(contexts.back()) % kContextStep - 1);
}

/// For the calls that need a context.
static Result record(const std::string &call) {
  if (contexts.empty() || !isAlive(contexts.back()) ||
      (!recording().failing.empty() && call.starts_with(recording().failing)))
    return 1;
  const intptr_t own = std::bit_cast<intptr_t>(contexts.back()) / kContextStep;
  recording().calls.push_back(call + " on " + to_string(currentDevice()) +
                              (own > 0 ? " in context " + to_string(own) : ""));
  return 0;
}

template <typename T, typename Value>
static Result give(T *result, Value value) {
  *result = value;
  return 0;
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

Result cuInit(unsigned) { return 0; }
Result cuGetErrorName(Result, const char **name) { return give(name, "CUDA_ERROR_TEST"); }
Result cuGetErrorString(Result, const char **text) { return give(text, "refused"); }
Result cuDriverGetVersion(int *version) { return give(version, 12040); }
Result cuDeviceGetCount(int *count) { return give(count, 4); }
Result cuDeviceGet(int *device, int ordinal) { return give(device, ordinal); }

Result cuDeviceGetName(char *name, int bytes, int device) {
  std::strncpy(name, device != 2 ? "Newer GPU" : "Older GPU", bytes);
  return 0;
}

Result cuDeviceGetAttribute(int *value, Enum attribute, int device) {
  if (attribute == kMultiprocessorCount)
    return give(value, 132 - device);
  if (attribute == kMostSharedBytes)
    return give(value, 227 * 1024);
  if (attribute == kIsIntegrated)
    return give(value, recording().isIntegrated);
  const int capability = device == 2 ? 70 : recording().capability;
  return give(value, attribute == kCapabilityMajor ? capability / 10 : capability % 10);
}

Result cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Handle, int, size_t) {
  return give(blocks, 2);
}

Result cuDevicePrimaryCtxRetain(Handle *context, int device) {
  makeContext(device + 1);
  return give(context, std::bit_cast<Handle>(intptr_t{device} + 1));
}

Result cuCtxGetCurrent(Handle *context) {
  return give(context, contexts.empty() ? nullptr : contexts.back());
}

Result cuCtxGetDevice(int *device) { return give(device, currentDevice()); }

Result cuCtxGetId(Handle context, unsigned long long *identity) {
  return isAlive(context)
             ? give(identity, std::bit_cast<uintptr_t>(context) << 32 | lifeOf(context))
             : 1;
}

Result cuStreamGetCtx(Handle stream, Handle *context) {
  const intptr_t owner = std::bit_cast<intptr_t>(stream) / kStreamStep;
  return give(context, std::bit_cast<Handle>(owner != 0 ? owner : 2));
}

Result cuStreamGetGreenCtx(Handle, Handle *context) {
  const bool isGreen = std::bit_cast<intptr_t>(contexts.back()) >= kFirstGreenContext;
  return give(context, isGreen ? contexts.back() : nullptr);
}

Result cuCtxPushCurrent_v2(Handle context) {
  contexts.push_back(context);
  return 0;
}

Result cuCtxPopCurrent_v2(Handle *) {
  contexts.pop_back();
  return 0;
}

Result cuThreadExchangeStreamCaptureMode(Enum *) { return 0; }
Result cuCtxSynchronize() { return record("synchronize"); }
Result cuStreamCreate(Handle *, unsigned) { return record("create stream"); }
Result cuStreamSynchronize(Handle) { return record("synchronize stream"); }
Result cuStreamDestroy_v2(Handle) { return record("destroy stream"); }
Result cuMemcpyHtoD_v2(Address, const void *, size_t) { return record("copy in"); }
Result cuMemcpyDtoH_v2(void *, Address, size_t) { return record("copy out"); }

Result cuMemAlloc_v2(Address *memory, size_t bytes) {
  *memory = std::bit_cast<Address>(std::memset(std::malloc(bytes), 0xFF, bytes));
  return record("allocate");
}

Result cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
  *memory = std::memset(std::malloc(bytes), 0xFF, bytes);
  return record("allocate on the host with " + to_string(flags));
}

Result cuMemFree_v2(Address memory) {
  std::free(std::bit_cast<void *>(memory));
  return record("free");
}

Result cuMemsetD32Async(Address to, unsigned word, size_t count, Handle stream) {
  std::fill_n(std::bit_cast<unsigned *>(to), count, word);
  return record("fill in stream " + number(stream));
}

/// A library is its image, and so are its kernels.
Result cuLibraryLoadData(Handle *library, const void *image, Enum *, void **, unsigned, Enum *,
                         void **, unsigned) {
  static std::mutex mutex;
  static std::set<std::string> images;
  const std::scoped_lock lock(mutex);
  const std::string &kept = *images.insert(static_cast<const char *>(image)).first;
  *library = const_cast<char *>(kept.c_str());
  return record("load " + kept);
}

Result cuLibraryUnload(Handle library) {
  return record(std::string("unload ") + static_cast<const char *>(library));
}

Result cuLibraryGetKernel(Handle *kernel, Handle library, const char *name) {
  *kernel = library;
  return record(std::string("find ") + name);
}

Result cuKernelGetFunction(Handle *, Handle kernel) {
  return record(std::string("bring in ") + static_cast<const char *>(kernel));
}

Result cuKernelSetAttribute(Enum attribute, int value, Handle, int) {
  return record("set " + to_string(attribute) + " to " + to_string(value));
}

Result cuTensorMapEncodeTiled(void *map, Enum dtype, uint32_t rank, void *data,
                              const uint64_t *extents, const uint64_t *strides, const uint32_t *box,
                              const uint32_t *, Enum, Enum swizzle, Enum, Enum) {
  if (recording().wantsGrowingStrides && !std::is_sorted(strides, strides + rank - 1))
    return kInvalidValue;
  std::memset(map, static_cast<int>(recording().maps.size()), 128);
  recording().maps.push_back({dtype,
                              data,
                              {extents, extents + rank},
                              {strides, strides + rank - 1},
                              {box, box + rank},
                              swizzle});
  return record("encode");
}

Result cuLaunchKernelEx(const void *given, Handle, void **parameters, void **) {
  const auto *config = static_cast<const LaunchConfig *>(given);
  const bool early = config->attributeCount == 1 && config->attributes->id == kStartEarly &&
                     config->attributes->value[0] == 1;
  std::copy_n(static_cast<char *>(parameters[0]), recording().block.size(),
              recording().block.begin());
  recording().blocks.push_back(recording().block);
  return record("launch " + to_string(config->blocks[0]) + " x " + to_string(config->threads[0]) +
                " with " + to_string(config->sharedBytes) + (early ? " early" : "") +
                " in stream " + number(config->stream));
}
}

// NOLINTEND(readability-identifier-naming)

} // namespace kiln::test
