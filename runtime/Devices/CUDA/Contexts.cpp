#include "runtime/Devices/CUDA/Contexts.h"

#include <bit>

#include "runtime/Devices/CUDA/TensorMaps.h"
#include "runtime/Support/Error.h"

namespace kiln::cuda {
namespace {

/// Null, CU_STREAM_LEGACY or CU_STREAM_PER_THREAD, each of which means a stream of every context.
bool isDefault(Handle stream) { return std::bit_cast<uintptr_t>(stream) <= 2; }

bool isCurrentGreen() {
  Handle green = nullptr;
  if (driver().greenContext.unchecked) // Older drivers have no such contexts.
    driver().greenContext.unchecked(nullptr, &green);
  return green != nullptr;
}

/// Zeroes it on a stream of its own, so that no work of the caller's is waited for.
Address allocateZeros(size_t bytes) {
  const Driver &cu = driver();
  const BesideCapture besideCapture(cu.exchangeCaptureMode, kCaptureRelaxed);
  Address memory = 0;
  Handle stream = nullptr;
  cu.allocate(&memory, bytes);
  cu.createStream(&stream, kStreamNonBlocking);
  cu.fillWords(memory, 0, bytes / sizeof(uint32_t), stream);
  cu.synchronizeStream(stream);
  cu.destroyStream(stream);
  return memory;
}

} // namespace

ContextScope::ContextScope(Handle context) {
  Handle current = nullptr;
  cu.currentContext(&current);
  pushed = current != context;
  if (pushed)
    cu.pushContext(context);
}

ContextScope::~ContextScope() {
  Handle popped = nullptr;
  if (pushed)
    cu.popContext.unchecked(&popped);
}

Context::Context(Handle handle) : handle(handle) { driver().contextIdentity(handle, &identity); }

bool Context::isAlive() const {
  unsigned long long now = 0;
  return handle && driver().contextIdentity.unchecked(handle, &now) == 0 && now == identity;
}

Handle Contexts::current() const {
  const Driver &cu = driver();
  Handle context = nullptr;
  int owner = 0;
  unsigned long long identity = 0;
  cu.currentContext(&context);
  // A context stays current when it is destroyed or reset.
  const bool isAlive = context && cu.contextIdentity.unchecked(context, &identity) == 0;
  if (isAlive)
    cu.currentDevice(&owner);
  return isAlive && owner == device ? context : nullptr;
}

Context Contexts::primary() {
  const std::scoped_lock lock(mutex);
  if (!primaryContext.isAlive()) {
    Handle retained = nullptr;
    driver().retainPrimaryContext(&retained, device);
    primaryContext = Context(retained);
  }
  return primaryContext;
}

Handle Contexts::ofThread() {
  Handle context = current();
  return context ? context : primary().handle;
}

Context Contexts::home() {
  Handle context = current();
  return context && !isCurrentGreen() ? Context(context) : Context();
}

Handle Contexts::ofStream(Handle stream, const Context &home) {
  Handle context = nullptr;
  if (isDefault(stream)) {
    context = current();
    return context ? context : home.isAlive() ? home.handle : primary().handle;
  }
  driver().streamContext(stream, &context);
  const ContextScope scope(context);
  int owner = 0;
  driver().currentDevice(&owner);
  if (owner != device)
    refuse("stream: expected one of cuda:{}, got one of cuda:{}", device, owner);
  return context;
}

Address Contexts::blanks() {
  Handle context = nullptr;
  driver().currentContext(&context);
  const std::scoped_lock lock(mutex);
  Address &found = blanksByIdentity[Context(context).identity];
  if (found == 0)
    found = allocateZeros(size_t{2} * kTmaGrain);
  return found;
}

} // namespace kiln::cuda
