#include "runtime/Devices/CUDA/CudaDevice.h"

#include <atomic>
#include <bit>
#include <mutex>

#include "runtime/Devices/CUDA/Contexts.h"
#include "runtime/Devices/CUDA/Library.h"
#include "runtime/Devices/CUDA/TensorMaps.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/PerProcess.h"

namespace kiln {
namespace cuda {
namespace {

constexpr int kFirstToCaptureEarlyStarts = 12030;

class CudaFunction final : public Function {
public:
  CudaFunction(const Kernel &kernel, Handle code, int blocks, Contexts &contexts, Context home)
      : kernel(kernel), code(code), blocks(blocks), contexts(contexts), home(home),
        startsEarly(kernel.startsEarly && driverVersion() >= kFirstToCaptureEarlyStarts) {
    for (const TensorMap &map : kernel.tensorMaps)
      encoders.emplace_back(kernel, map, contexts);
  }

  size_t workspaceBytes() const override {
    return kernel.ticketCounterOffset >= 0 ? sizeof(uint32_t) : 0;
  }

  void zero(void *words, size_t count, const kiln_launch_options &options) const override {
    const ContextScope scope(contexts.ofStream(options.stream, home));
    driver().fillWords(std::bit_cast<Address>(words), 0, count, options.stream);
  }

  void launch(ArgumentBlock &block, const kiln_launch_options &options,
              TicketCounter state) const override {
    const ContextScope scope(contexts.ofStream(options.stream, home));
    for (const TensorMapEncoder &encoder : encoders)
      encoder.encode(block);
    if (kernel.ticketCounterOffset >= 0 && state != TicketCounter::Needless) {
      const auto counter = std::bit_cast<Address>(checkedWorkspace(options, workspaceBytes()));
      block.put(kernel.ticketCounterOffset, counter);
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
    driver().launch(&config, code, &parameter, nullptr);
  }

private:
  const Kernel &kernel;
  Handle code;
  int blocks;
  Contexts &contexts;
  Context home;
  bool startsEarly;
  std::vector<TensorMapEncoder> encoders;
};

int deviceAt(int ordinal) {
  int device = 0;
  driver().device(&device, ordinal);
  return device;
}

class CudaDevice final : public Device {
public:
  explicit CudaDevice(int ordinal) : device(deviceAt(ordinal)), contexts(device) {}

  std::string description() const override {
    std::array<char, 256> name{};
    driver().deviceName(name.data(), name.size() - 1, device);
    return fmt::format("{}, compute capability {}.{}, {} multiprocessors", name.data(),
                       attribute(kCapabilityMajor), attribute(kCapabilityMinor),
                       attribute(kMultiprocessorCount));
  }

  /// Also in a green context, which has fewer. Its blocks then take turns, as none waits for
  /// another, and work is split as it is outside, so that the bits are the same.
  int workers() const override { return attribute(kMultiprocessorCount); }
  int64_t sharedBytes() const override { return attribute(kMostSharedBytes); }

  bool runs(Target target) const override {
    return target.name.ends_with('a') ? capability() == target.capability
                                      : capability() >= target.capability;
  }

  std::optional<std::string> driverLacks(Target target, Inquiry inquiry) override {
    if (const int version = driverVersion(); version < target.oldestDriver)
      return fmt::format("{} needs a driver for CUDA {}, and this one is for {}", target.name,
                         spellVersion(target.oldestDriver), spellVersion(version));
    if (target.name == kHopperTarget.name && inquiry == Inquiry::Thorough && !takesAnyStrides) {
      const ContextScope scope(contexts.ofThread());
      if (!encodesAnyStrides(contexts.blanks()))
        return fmt::format("{} needs tensor maps with zero and overlapping strides, which this "
                           "driver refuses",
                           target.name);
      takesAnyStrides = true;
    }
    return std::nullopt;
  }

  std::unique_ptr<Function> load(const Entry &entry, const Kernel &kernel, Target target) override {
    checkSharedMemory(kernel, *this);
    const BesideCapture besideCapture(driver().exchangeCaptureMode, kCaptureRelaxed);
    const Context home = contexts.home();
    const ContextScope scope(contexts.ofThread());
    contexts.blanks(); // So that no run in this context allocates them.

    const std::scoped_lock lock(mutex);
    const Library &library =
        libraries.try_emplace(entry.name, entry, runsCubins(target)).first->second;
    Handle code = library.kernel(kernel.name);
    Handle function = functionOf(code);
    driver().setAttribute(kMaxDynamicSharedBytes, static_cast<int>(kernel.sharedBytes), code,
                          device);
    int each = 1;
    if (kernel.sharesMultiprocessor)
      driver().occupancy(&each, function, kernel.threads, kernel.sharedBytes);
    return std::make_unique<CudaFunction>(kernel, code, each * workers(), contexts, home);
  }

  void *allocate(size_t bytes) override {
    const ContextScope scope(contexts.ofThread());
    Address memory = 0;
    driver().allocate(&memory, bytes);
    return std::bit_cast<void *>(memory);
  }

  void free(void *memory) override {
    const ContextScope scope(contexts.ofThread());
    driver().free(std::bit_cast<Address>(memory));
  }

  /// Every GPU that Kiln supports shares one address space with the host. The memory would end
  /// with its context, and only the primary one is sure to last.
  void *allocateMapped(size_t bytes) override {
    const ContextScope scope(contexts.primary().handle);
    const BesideCapture besideCapture(driver().exchangeCaptureMode, kCaptureRelaxed);
    void *memory = nullptr;
    driver().allocateHost(&memory, bytes, kHostMapped | kHostPortable);
    return memory;
  }

  uint64_t epoch() override { return contexts.primary().identity; }

  void copyIn(void *to, const void *from, size_t bytes) override {
    const ContextScope scope(contexts.ofThread());
    driver().copyIn(std::bit_cast<Address>(to), from, bytes);
  }

  void copyOut(void *to, const void *from, size_t bytes) override {
    const ContextScope scope(contexts.ofThread());
    driver().copyOut(to, std::bit_cast<Address>(from), bytes);
  }

  void synchronize() override {
    const ContextScope scope(contexts.ofThread());
    driver().synchronize();
  }

private:
  int attribute(Enum which) const {
    int value = 0;
    driver().deviceAttribute(&value, which, device);
    return value;
  }

  int capability() const { return 10 * attribute(kCapabilityMajor) + attribute(kCapabilityMinor); }

  /// A cubin serves the rest of its generation, but NVIDIA does not promise that of Tegra's chips.
  bool runsCubins(Target target) const {
    return attribute(kIsIntegrated) ? capability() == target.capability
                                    : capability() / 10 == target.capability / 10;
  }

  int device;
  Contexts contexts;
  std::atomic<bool> takesAnyStrides = false; ///< Set once the driver has shown that it does.
  std::mutex mutex;                          ///< Guards the libraries.
  std::map<std::string, Library> libraries;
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
