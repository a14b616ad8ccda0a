#pragma once

#include <pthread.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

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

/// Likewise its one `T(ordinal)`.
template <typename T>
T &perProcess(int ordinal) {
  struct Table {
    std::mutex mutex;
    std::map<int, T> items;
  };
  auto &table = perProcess<Table>();
  const std::scoped_lock lock(table.mutex);
  return table.items.try_emplace(ordinal, ordinal).first->second;
}

} // namespace kiln
