#include "runtime/CUDA/CudaDevice.h"

#include <bit>
#include <mutex>

#include "runtime/CUDA/Driver.h"
#include "runtime/CUDA/TensorMaps.h"
#include "runtime/Error.h"
#include "runtime/PerProcess.h"
#include "runtime/Settings.h"

namespace kiln {
namespace cuda {
namespace {

/// Makes a context current, and leaves the thread as it was found.
class ContextScope {
public:
  explicit ContextScope(Handle context) {
    Handle current = nullptr;
    driver().currentContext(&current);
    pushed = current != context;
    if (pushed)
      driver().pushContext(context);
  }
  ContextScope(const ContextScope &) = delete;
  ContextScope &operator=(const ContextScope &) = delete;
  ~ContextScope() {
    Handle popped = nullptr;
    if (pushed)
      cu.popContext.unchecked(&popped);
  }

private:
  const Driver &cu = driver();
  bool pushed;
};

/// Zeroes it on a stream of its own, so that no work of the caller's is waited for.
Address allocateZeros(size_t bytes) {
  const Driver &cu = driver();
  Address memory = 0;
  Handle stream = nullptr;
  cu.allocate(&memory, bytes);
  cu.createStream(&stream, kStreamNonBlocking);
  cu.fillWords(memory, 0, bytes / sizeof(uint32_t), stream);
  cu.synchronizeStream(stream);
  cu.destroyStream(stream);
  return memory;
}

constexpr int kFirstToCaptureEarlyStarts = 12030;

int driverVersion() {
  int version = 0;
  driver().version(&version);
  return version;
}

std::string spellVersion(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

/// Takes a cubin, or PTX for the driver to assemble.
Handle loadModule(const Entry &entry, const std::string &file) {
  std::array<char, 4096> log{};
  std::array options{kErrorLog, kErrorLogBytes};
  std::array<void *, 2> values{log.data(), std::bit_cast<void *>(log.size() - 1)};
  Handle module = nullptr;
  try {
    driver().loadModule(&module, entry.image.files.at(file).c_str(), options.size(), options.data(),
                        values.data());
  } catch (const Failure &failure) {
    fail(KILN_ERROR_DEVICE,
         "cannot load {} of {}: {}. The driver is for CUDA {}; if NVRTC is newer than that, set "
         "{}=none. {}",
         file, entry.name, failure.what(), spellVersion(driverVersion()), kNvrtc.name, log.data());
  }
  return module;
}

class CudaFunction final : public Function {
public:
  CudaFunction(const Kernel &kernel, Handle context, Handle module, int blocks, Address blanks)
      : kernel(kernel), context(context), blocks(blocks),
        startsEarly(kernel.startsEarly && driverVersion() >= kFirstToCaptureEarlyStarts) {
    driver().function(&function, module, kernel.name.c_str());
    driver().setAttribute(function, kMaxDynamicSharedBytes, static_cast<int>(kernel.sharedBytes));
    if (int each = 0; kernel.sharesMultiprocessor) {
      driver().occupancy(&each, function, kernel.threads, kernel.sharedBytes);
      this->blocks *= each;
    }
    for (const TensorMap &map : kernel.tensorMaps)
      encoders.emplace_back(kernel, map, blanks);
  }

  size_t workspaceBytes() const override {
    return kernel.ticketCounterOffset >= 0 ? sizeof(uint32_t) : 0;
  }

  void launch(ArgumentBlock &block, const kiln_launch_options &options,
              TicketCounter state) const override {
    const ContextScope scope(context);
    for (const TensorMapEncoder &encoder : encoders)
      encoder.encode(block);
    if (kernel.ticketCounterOffset >= 0) {
      const auto counter = std::bit_cast<Address>(checkedWorkspace(options, workspaceBytes()));
      block.put(kernel.ticketCounterOffset, state == TicketCounter::Needless ? 0 : counter);
      if (state == TicketCounter::Dirty)
        driver().fillWords(counter, 0, 1, options.stream);
    }
    void *parameter = block.at(0);
    LaunchAttribute early{kStartEarly, {1}};
    const LaunchConfig config{.blocks = {static_cast<unsigned>(blocks), 1, 1},
                              .threads = {static_cast<unsigned>(kernel.threads), 1, 1},
                              .sharedBytes = static_cast<unsigned>(kernel.sharedBytes),
                              .stream = options.stream,
                              .attributes = &early,
                              .attributeCount = startsEarly};
    driver().launch(&config, function, &parameter, nullptr);
  }

private:
  const Kernel &kernel;
  Handle context;
  Handle function = nullptr;
  int blocks;
  bool startsEarly;
  std::vector<TensorMapEncoder> encoders;
};

class CudaDevice final : public Device {
public:
  explicit CudaDevice(int ordinal) { driver().device(&device, ordinal); }

  std::string description() const override {
    std::array<char, 256> name{};
    driver().deviceName(name.data(), name.size() - 1, device);
    return fmt::format("{}, compute capability {}.{}, {} multiprocessors", name.data(),
                       attribute(kCapabilityMajor), attribute(kCapabilityMinor),
                       attribute(kMultiprocessorCount));
  }

  int workers() const override { return attribute(kMultiprocessorCount); }
  int64_t sharedBytes() const override { return attribute(kMostSharedBytes); }

  bool runs(Target target) const override {
    return target.name.ends_with('a') ? capability() == target.capability
                                      : capability() >= target.capability;
  }

  void checkDriver(Target target) const override {
    if (const int version = driverVersion(); version < target.oldestDriver)
      fail(KILN_ERROR_DEVICE, "device: {} needs a driver for CUDA {}, and this one is for {}",
           target.name, spellVersion(target.oldestDriver), spellVersion(version));
  }

  std::unique_ptr<Function> load(const Entry &entry, const Kernel &kernel, Target target) override {
    checkSharedMemory(kernel, *this);
    // A cubin serves only its own generation.
    const bool isOwn = capability() / 10 == target.capability / 10;
    Handle chosen = context();
    const ContextScope scope(chosen);
    const BesideCapture besideCapture(driver().exchangeCaptureMode, kCaptureRelaxed);
    unsigned long long identity = 0;
    driver().contextIdentity(chosen, &identity);

    const std::scoped_lock lock(mutex);
    auto &[blanks, modules] = loaded[identity];
    if (blanks == 0)
      blanks = allocateZeros(size_t{2} * kTmaGrain);
    Handle &module = modules[entry.name];
    if (!module)
      module = loadModule(entry, isOwn ? entry.image.loadable : "kernel.ptx");
    return std::make_unique<CudaFunction>(kernel, chosen, module, workers(), blanks);
  }

  void *allocate(size_t bytes) override {
    const ContextScope scope(context());
    Address memory = 0;
    driver().allocate(&memory, bytes);
    return std::bit_cast<void *>(memory);
  }

  void free(void *memory) override {
    const ContextScope scope(context());
    driver().free(std::bit_cast<Address>(memory));
  }

  /// Every GPU that Kiln supports shares one address space with the host. The memory would end
  /// with its context, and only the primary one is sure to last.
  void *allocateMapped(size_t bytes) override {
    const ContextScope scope(primary());
    const BesideCapture besideCapture(driver().exchangeCaptureMode, kCaptureRelaxed);
    void *memory = nullptr;
    driver().allocateHost(&memory, bytes, kHostMapped | kHostPortable);
    return memory;
  }

  void copyIn(void *to, const void *from, size_t bytes) override {
    const ContextScope scope(context());
    driver().copyIn(std::bit_cast<Address>(to), from, bytes);
  }

  void copyOut(void *to, const void *from, size_t bytes) override {
    const ContextScope scope(context());
    driver().copyOut(to, std::bit_cast<Address>(from), bytes);
  }

  void synchronize() override {
    const ContextScope scope(context());
    driver().synchronize();
  }

private:
  int attribute(Enum which) const {
    int value = 0;
    driver().deviceAttribute(&value, which, device);
    return value;
  }

  int capability() const { return 10 * attribute(kCapabilityMajor) + attribute(kCapabilityMinor); }

  /// This thread's, if that is on this device.
  Handle context() {
    Handle current = nullptr;
    int owner = 0;
    driver().currentContext(&current);
    if (current)
      driver().currentDevice(&owner);
    return current && owner == device ? current : primary();
  }

  /// The one that CUDA's runtime and PyTorch use.
  Handle primary() {
    const std::scoped_lock lock(mutex);
    if (!primaryContext)
      driver().retainPrimaryContext(&primaryContext, device);
    return primaryContext;
  }

  struct Loaded {
    Address blanks = 0;
    std::map<std::string, Handle> modules;
  };

  int device = 0;
  std::mutex mutex; ///< Guards the rest.
  Handle primaryContext = nullptr;
  /// By a context's identity. Its handle may go to another once it is destroyed.
  std::map<unsigned long long, Loaded> loaded;
};

} // namespace
} // namespace cuda

int cudaDeviceCount() {
  int count = 0;
  cuda::driver().deviceCount(&count);
  return count;
}

Device &cudaDevice(int ordinal) {
  if (const int count = cudaDeviceCount(); ordinal >= count)
    fail(KILN_ERROR_DEVICE, "device: there is no cuda:{}; the driver counts {}", ordinal, count);
  return perProcess<cuda::CudaDevice>(ordinal);
}

} // namespace kiln
