#pragma once

#include <pthread.h>

#include <atomic>
#include <memory>

namespace kiln {

/// The process's one `T`, made on first use and never destroyed. The child of a fork makes its own:
/// the parent's may hold locks, and wait for threads, that the child will never see again.
template <typename T>
T &perProcess() {
  static std::atomic<T *> instance;
  T *current = instance.load();
  if (current)
    return *current;

  auto fresh = std::make_unique<T>();
  pthread_atfork(nullptr, nullptr, [] { instance = nullptr; });
  return instance.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

} // namespace kiln
