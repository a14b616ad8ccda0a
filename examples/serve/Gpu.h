// The little of CUDA that an engine has anyway: a context, a stream and a graph. It is reached
// through the driver, so that the example builds with no toolkit.
#pragma once

#include <dlfcn.h>

#include <functional>
#include <stdexcept>
#include <string>

namespace serve {

class Gpu {
public:
  /// Makes a context of its own current, which Kiln then uses.
  explicit Gpu(int ordinal) {
    int device = 0;
    void *context = nullptr;
    call("cuDeviceGet", &device, ordinal);
    call("cuCtxCreate_v2", &context, 0U, device);
    call("cuStreamCreate", &stream, 0U);
  }

  /// Records what `enqueue` puts on the stream, and returns a way to enqueue it again.
  std::function<void()> capture(const std::function<void()> &enqueue) const {
    void *graph = nullptr, *executable = nullptr;
    call("cuStreamBeginCapture_v2", stream, 0);
    enqueue();
    call("cuStreamEndCapture", stream, &graph);
    call("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
    return [this, executable] { call("cuGraphLaunch", executable, stream); };
  }

  size_t freeBytes() const {
    size_t free = 0, total = 0;
    call("cuMemGetInfo_v2", &free, &total);
    return free;
  }

  void *stream = nullptr;

private:
  template <typename... Arguments>
  void call(const char *name, Arguments... arguments) const {
    auto *function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name));
    if (const int result = function ? function(arguments...) : -1; result != 0)
      throw std::runtime_error(name + (" gave " + std::to_string(result)));
  }

  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
};

} // namespace serve
