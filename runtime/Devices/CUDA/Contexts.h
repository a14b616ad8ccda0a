// Which context a call uses. Contexts come and go while plans last: a caller may enter a green
// context, destroy one of its own, or reset the device. So a plan holds nothing that lives in one.
#pragma once

#include <map>
#include <mutex>

#include "runtime/Devices/CUDA/Driver.h"

namespace kiln::cuda {

/// Makes a context current, and leaves the thread as it was found.
class ContextScope {
public:
  explicit ContextScope(Handle context);
  ContextScope(const ContextScope &) = delete;
  ContextScope &operator=(const ContextScope &) = delete;
  ~ContextScope();

private:
  const Driver &cu = driver();
  bool pushed;
};

/// A context as it is now. Its handle may go to another once it is destroyed, and stays the same
/// through a reset, but its identity does neither.
struct Context {
  Context() = default;
  explicit Context(Handle handle);

  bool isAlive() const;

  Handle handle = nullptr;
  unsigned long long identity = 0;
};

/// Those of one device.
class Contexts {
public:
  explicit Contexts(int device) : device(device) {}

  /// The one that CUDA's runtime and PyTorch use. It is started again after a reset.
  Context primary();

  /// This thread's, if that is on the device, or else the primary one.
  Handle ofThread();

  /// Where a plan that is made now will run for a thread that has no context. A green context is
  /// only a part of the primary one, so it stands for that.
  Context home();

  /// The stream's own. The default stream is that of this thread's context, if that is on the
  /// device, or else that of `home`. Refuses a stream of another device.
  Handle ofStream(Handle stream, const Context &home);

  /// Two of TMA's grains in the current context: zeros to load from, and then one to store into.
  Address blanks();

private:
  /// Null unless it is alive and on the device.
  Handle current() const;

  int device;
  std::mutex mutex; ///< Guards the rest.
  Context primaryContext;
  std::map<unsigned long long, Address> blanksByIdentity;
};

} // namespace kiln::cuda
