#include "runtime/Devices/CPU/CpuDevice.h"

#include <dlfcn.h>

#include <new>

#include "runtime/Devices/CPU/Listener.h"
#include "runtime/Devices/CPU/ThreadPool.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/MemoryFile.h"
#include "runtime/Support/PerProcess.h"
#include "runtime/Support/Recent.h"

namespace kiln {
namespace {

constexpr std::align_val_t kAlignment{256};

/// Loads from memory: these are the bytes whose checksum was verified, and nothing that happens to
/// the cache afterwards can change them.
void *loadSharedObject(const std::string &code) {
  // The loader knows a library by its path, and descriptors are reused. So the path also spells a
  // hash of the code, in steps that lead nowhere.
  std::string path = "/proc/self/fd/";
  for (size_t bits = std::hash<std::string>()(code); bits != 0; bits /= 2)
    path += bits % 2 != 0 ? "./" : "/";

  const MemoryFile file(code);
  return dlopen((path + std::to_string(file.descriptor())).c_str(), RTLD_NOW);
}

struct Unload {
  void operator()(void *library) const { dlclose(library); }
};
using Library = std::unique_ptr<void, Unload>;

class CpuFunction final : public Function {
public:
  CpuFunction(const Kernel &kernel, std::shared_ptr<Library> library, ThreadPool::Body body)
      : kernel(kernel), library(std::move(library)), body(body) {
    perProcess<ThreadPool>().reserve(kernel.sharedBytes);
  }

  size_t workspaceBytes() const override { return 0; }

  void zero(void *words, size_t count, const kiln_launch_options &) const override {
    std::memset(words, 0, count * sizeof(uint32_t));
  }

  void launch(ArgumentBlock &block, const kiln_launch_options &options,
              TicketCounter) const override {
    if (options.stream)
      refuse("stream: the CPU has none, so it must be null");
    Listener listener;
    if (kernel.ticketCounterOffset >= 0)
      block.put(kernel.ticketCounterOffset, static_cast<CpuHost *>(&listener));
    perProcess<ThreadPool>().run(body, block.at(0), kernel.sharedBytes);
    listener.raiseAnyFailure();
  }

private:
  const Kernel &kernel;
  std::shared_ptr<Library> library;
  ThreadPool::Body body;
};

class CpuDevice final : public Device {
public:
  std::string description() const override {
    return fmt::format("{}, {} threads", identifyProcessor(), ThreadPool::availableThreads());
  }

  int workers() const override { return static_cast<int>(ThreadPool::availableThreads()); }

  bool runs(Target) const override { return true; }

  std::unique_ptr<Function> load(const Entry &entry, const Kernel &kernel, Target) override {
    const std::scoped_lock lock(mutex);
    const std::shared_ptr library = libraries[entry.name];
    if (!*library)
      library->reset(loadSharedObject(entry.image.files.at(entry.image.loadable)));
    void *body = *library ? dlsym(library->get(), kernel.name.c_str()) : nullptr;
    if (!body)
      fail(KILN_ERROR_DEVICE, "cannot load {} of {}: {}", kernel.name, entry.name, dlerror());
    return std::make_unique<CpuFunction>(kernel, library, reinterpret_cast<ThreadPool::Body>(body));
  }

  void *allocate(size_t bytes) override { return operator new(bytes, kAlignment); }
  void free(void *memory) override { operator delete(memory, kAlignment); }
  void *allocateMapped(size_t bytes) override { return allocate(bytes); }
  void copyIn(void *to, const void *from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void copyOut(void *to, const void *from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void synchronize() override {}

private:
  std::mutex mutex;
  Recent<Library> libraries;
};

} // namespace

Device &cpuDevice() { return perProcess<CpuDevice>(); }

} // namespace kiln
