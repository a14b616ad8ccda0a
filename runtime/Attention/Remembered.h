// Kernels that are loaded already, by what is compiled into them. With these a call is planned
// without reading a file or a setting.
#pragma once

#include <mutex>

#include "runtime/Support/PerProcess.h"
#include "runtime/Support/Recent.h"
#include "runtime/Support/Settings.h"

namespace kiln::attention {

/// Whether a plan takes its kernels from memory if it can, or reads the settings and files anew.
enum class Lookup : uint8_t { Remembered, Anew };

/// `Kernels` are made from the key alone, so nothing else can make them differ.
template <typename Kernels, typename Key>
std::shared_ptr<const Kernels> kernelsFor(const Key &key, Lookup lookup) {
  if (lookup == Lookup::Anew)
    return std::make_shared<const Kernels>(key);

  struct Slot {
    uint64_t epoch = 0;
    std::shared_ptr<const Kernels> kernels;
  };
  struct Table {
    std::mutex mutex;
    Recent<Slot, Key, 256> slots;
  };
  auto &[mutex, slots] = perProcess<Table>();
  const uint64_t epoch = settingsEpoch();
  std::unique_lock lock(mutex);
  const std::shared_ptr slot = slots[key];
  if (!slot->kernels || slot->epoch != epoch) {
    lock.unlock(); // Other calls go on while this one compiles.
    const auto loaded = std::make_shared<const Kernels>(key);
    lock.lock();
    *slot = {epoch, loaded};
  }
  return slot->kernels;
}

} // namespace kiln::attention
