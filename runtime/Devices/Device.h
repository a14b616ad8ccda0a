// What the runtime needs from each kind of device.
#pragma once

#include <memory>

#include <kiln/kiln.h>

#include "cache/Store.h"
#include "runtime/Devices/ArgumentBlock.h"
#include "runtime/Devices/Targets.h"

namespace kiln {

/// Whether the word at the start of the workspace is known to be zero when a kernel starts. With no
/// counter, each block takes every n-th ticket, which serves as well if they are few or short.
enum class TicketCounter : uint8_t { Dirty, Zeroed, Needless };

/// A kernel that a device has loaded. On a GPU its code stays for the life of the process, since a
/// captured graph may still launch it.
class Function {
public:
  virtual ~Function() = default;

  virtual size_t workspaceBytes() const = 0;

  /// `block` holds the caller's arguments. This adds the tensor maps and the ticket counter.
  virtual void launch(ArgumentBlock &block, const kiln_launch_options &options,
                      TicketCounter counter) const = 0;

  /// Zeroes 32-bit words of device memory, in order with the launches that take the same options.
  virtual void zero(void *words, size_t count, const kiln_launch_options &options) const = 0;
};

/// Some questions to a driver need a context, which takes time and a GPU's memory. A quick inquiry
/// leaves those out.
enum class Inquiry : uint8_t { Quick, Thorough };

class Device {
public:
  virtual ~Device() = default;

  /// Such as "NVIDIA H100 80GB HBM3, 132 multiprocessors".
  virtual std::string description() const = 0;

  /// How many tickets it works on at a time.
  virtual int workers() const = 0;
  /// The most shared memory that a block can have. The CPU's scratch has no limit.
  virtual int64_t sharedBytes() const { return INT64_MAX; }

  /// Whether its hardware runs the code of a target of its own type.
  virtual bool runs(Target target) const = 0;
  /// What that code needs of the driver and does not get, if anything.
  virtual std::optional<std::string> driverLacks(Target, Inquiry) { return std::nullopt; }

  /// `kernel` is one of the entry's, and must outlive the result.
  virtual std::unique_ptr<Function> load(const Entry &entry, const Kernel &kernel,
                                         Target target) = 0;

  virtual void *allocate(size_t bytes) = 0;
  virtual void free(void *memory) = 0;
  /// Host memory that kernels reach at the same address. It lasts as long as the epoch.
  virtual void *allocateMapped(size_t bytes) = 0;
  /// Changes when the device is reset, which frees all its memory.
  virtual uint64_t epoch() { return 0; }
  virtual void copyIn(void *to, const void *from, size_t bytes) = 0;
  virtual void copyOut(void *to, const void *from, size_t bytes) = 0;
  virtual void synchronize() = 0;
};

/// Fails if there is no such device. Only a GPU loads its maker's library.
Device &openDevice(kiln_device device);

/// The newest target that the device and its driver run, unless KILN_TARGET names another for that
/// kind of device. Fails, naming both, if they cannot run that.
Target targetOf(kiln_device device, Inquiry inquiry = Inquiry::Thorough);

kiln_device defaultDevice();

/// Refuses a workspace that is misaligned, or has fewer bytes.
void *checkedWorkspace(const kiln_launch_options &options, size_t bytes, const char *advice = "");

/// Refuses a kernel that needs more shared memory than the device has.
void checkSharedMemory(const Kernel &kernel, const Device &device);

/// "cpu", "cuda:0" or "hip:0".
std::string spell(kiln_device device);

} // namespace kiln
