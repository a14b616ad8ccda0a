#pragma once

#include <mutex>

#include "runtime/Devices/Device.h"

namespace kiln {

/// A `T` in host memory that a device's kernels reach at the same address. It is never freed, since
/// a captured graph may still write to it. A reset of the device takes it away, and the next use
/// then finds a new one.
template <typename T>
class MappedMemory {
public:
  explicit MappedMemory(Device &device) : device(device) { get(); }

  T &get() {
    const uint64_t now = device.epoch();
    const std::scoped_lock lock(mutex);
    if (!value || epoch != now) {
      value = new (device.allocateMapped(sizeof(T))) T{};
      epoch = now;
    }
    return *value;
  }

private:
  Device &device;
  std::mutex mutex; ///< Guards the rest.
  uint64_t epoch = 0;
  T *value = nullptr;
};

} // namespace kiln
