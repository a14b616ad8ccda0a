#pragma once

#include <atomic>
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

  T &get() { return get(device.epoch()); }

  /// For a caller that has just asked the device for its epoch.
  T &get(uint64_t now) {
    if (epoch != now) {
      const std::scoped_lock lock(mutex);
      if (epoch != now) {
        value = new (device.allocateMapped(sizeof(T))) T{};
        epoch = now;
      }
    }
    return *value;
  }

private:
  Device &device;
  std::mutex mutex; ///< Lets one thread at a time renew the rest.
  std::atomic<uint64_t> epoch = UINT64_MAX;
  std::atomic<T *> value = nullptr;
};

} // namespace kiln
