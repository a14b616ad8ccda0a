// How a kernel tells of bad offsets, lengths and page ids, which only the device can see.
#pragma once

#include <array>

#include "runtime/Attention/Configuration.h"
#include "runtime/Attention/Run/Tensors.h"
#include "runtime/Devices/MappedMemory.h"

namespace kiln::attention {

/// Each is zero, or one more than the number of a bad sequence. problem.tile names
/// them.
using StatusWords = std::array<int32_t, 12>;

/// For each word, the argument that it is about, or nothing.
using Suspects = std::array<std::string_view, std::tuple_size_v<StatusWords>>;

enum StatusWord : uint8_t {
  kQueryLayout,
  kQueryLengths,
  kKeyLayout,
  kKeyLengths,
  kPageIds,
  kMask,
  kBias,
  kDescales,
  kKeyBlocks,
  kQueryBlocks,
  kSlots,
  kStep
};

/// On the CPU each run has words of its own. A GPU writes to host memory that is never freed, so
/// that no one need wait for it and graphs can outlive plans. Plans with the same suspects share
/// it.
class Status {
public:
  Status(kiln_device device, const Suspects &suspects);
  explicit Status(const Configuration &configuration);

  /// Where the kernel is to write: `own`, on the CPU.
  Tensor view(StatusWords &own) const;

  /// Refuses the argument that the words tell of, if any.
  void report(const StatusWords &own) const;

private:
  kiln_device device;
  Suspects suspects;
  MappedMemory<StatusWords> *shared = nullptr;
};

/// Refuses the argument that any of the device's shared words tell of, and clears them all.
void checkDevice(kiln_device device);

} // namespace kiln::attention
