#include "runtime/Devices/HIP/HipDevice.h"

#include <mutex>

#include "runtime/Devices/HIP/Driver.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/PerProcess.h"

namespace kiln {
namespace hip {
namespace {

/// Makes a device current, and leaves the thread as it was found.
class DeviceScope {
public:
  explicit DeviceScope(int ordinal) : ordinal(ordinal) {
    hip.currentDevice(&previous);
    if (previous != ordinal)
      hip.setDevice(ordinal);
  }
  DeviceScope(const DeviceScope &) = delete;
  DeviceScope &operator=(const DeviceScope &) = delete;
  ~DeviceScope() {
    if (previous != ordinal)
      hip.setDevice.unchecked(previous);
  }

private:
  const Driver &hip = driver();
  int ordinal, previous = 0;
};

class HipFunction final : public Function {
public:
  HipFunction(const Kernel &kernel, int ordinal, Handle module, int computeUnits)
      : kernel(kernel), ordinal(ordinal) {
    driver().function(&function, module, kernel.name.c_str());
    driver().occupancy(&blocks, function, kernel.threads, kernel.sharedBytes);
    blocks = std::max(blocks, 1) * computeUnits;
  }

  size_t workspaceBytes() const override {
    return kernel.ticketCounterOffset >= 0 ? sizeof(uint32_t) : 0;
  }

  void zero(void *words, size_t count, const kiln_launch_options &options) const override {
    const DeviceScope scope(ordinal);
    driver().fillWords(words, 0, count, options.stream);
  }

  void launch(ArgumentBlock &block, const kiln_launch_options &options,
              TicketCounter state) const override {
    const DeviceScope scope(ordinal);
    if (kernel.ticketCounterOffset >= 0 && state != TicketCounter::Needless) {
      void *counter = checkedWorkspace(options, workspaceBytes());
      block.put(kernel.ticketCounterOffset, counter);
      if (state == TicketCounter::Dirty)
        driver().fillWords(counter, 0, 1, options.stream);
    }
    void *parameter = block.at(0);
    driver().launch(function, blocks, 1, 1, kernel.threads, 1, 1, kernel.sharedBytes,
                    options.stream, &parameter, nullptr);
  }

private:
  const Kernel &kernel;
  int ordinal;
  Handle function = nullptr;
  int blocks = 0;
};

class HipDevice final : public Device {
public:
  explicit HipDevice(int ordinal) : ordinal(ordinal) {}

  std::string description() const override {
    return fmt::format("{}, {}, {} compute units", properties().name.data(), chip(), workers());
  }

  int workers() const override { return properties().computeUnits; }
  int64_t sharedBytes() const override { return static_cast<int64_t>(properties().sharedBytes); }

  bool runs(Target target) const override { return chip() == target.name; }

  std::unique_ptr<Function> load(const Entry &entry, const Kernel &kernel, Target) override {
    checkSharedMemory(kernel, *this);
    const DeviceScope scope(ordinal);
    const BesideCapture besideCapture(driver().exchangeCaptureMode, kCaptureRelaxed);
    const std::scoped_lock lock(mutex);
    Handle &module = modules[entry.name];
    if (!module)
      driver().loadModule(&module, entry.image.files.at(entry.image.loadable).data());
    return std::make_unique<HipFunction>(kernel, ordinal, module, workers());
  }

  void *allocate(size_t bytes) override {
    const DeviceScope scope(ordinal);
    void *memory = nullptr;
    driver().allocate(&memory, bytes);
    return memory;
  }

  void free(void *memory) override { driver().free(memory); }

  void *allocateMapped(size_t bytes) override {
    const DeviceScope scope(ordinal);
    const BesideCapture besideCapture(driver().exchangeCaptureMode, kCaptureRelaxed);
    void *memory = nullptr;
    driver().allocateHost(&memory, bytes, kHostMapped | kHostPortable | kHostCoherent);
    return memory;
  }

  void copyIn(void *to, const void *from, size_t bytes) override {
    const DeviceScope scope(ordinal);
    driver().copy(to, from, bytes, kToDevice);
  }

  void copyOut(void *to, const void *from, size_t bytes) override {
    const DeviceScope scope(ordinal);
    driver().copy(to, from, bytes, kToHost);
  }

  void synchronize() override {
    const DeviceScope scope(ordinal);
    driver().synchronize();
  }

private:
  Properties properties() const {
    Properties found{};
    driver().properties(&found, ordinal);
    return found;
  }

  /// Kiln's code objects run with any setting of the features that follow the name.
  std::string chip() const {
    const std::string architecture = properties().architecture.data();
    return architecture.substr(0, architecture.find(':'));
  }

  int ordinal;
  std::mutex mutex; ///< Guards the rest.
  std::map<std::string, Handle> modules;
};

} // namespace
} // namespace hip

int hipDeviceCount() {
  int count = 0;
  hip::driver().deviceCount(&count);
  return count;
}

Device &hipDevice(int ordinal) {
  if (const int count = hipDeviceCount(); ordinal >= count)
    fail(KILN_ERROR_DEVICE, "device: there is no hip:{}; the runtime counts {}", ordinal, count);
  return perProcess<hip::HipDevice>(ordinal);
}

} // namespace kiln
