#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include <kiln/kiln.h>

namespace kiln {

/// Runs persistent kernels. A kernel shares out its own work by tickets, so the pool only has to
/// call it on each thread; one that wakes after the last ticket is gone need not call it at all.
class ThreadPool {
public:
  using Body = void (*)(const void *arguments, void *scratch);

  /// The number of processors that the affinity mask allows.
  static int availableThreads();

  /// The caller of `run` is one of the `threads`. The others start with the first `reserve`.
  explicit ThreadPool(int threads = availableThreads()) : scratch(threads) {}
  ~ThreadPool();

  /// Later runs take the threads of `lent`, or if that is null the pool's own.
  void borrow(kiln_cpu_team *lent, void *user);

  /// After this, a run that needs no more scratch allocates nothing.
  void reserve(size_t scratchBytes);

  /// Returns when every call of `body` has. Runs from several threads take turns.
  void run(Body body, const void *arguments, size_t scratchBytes);

private:
  struct alignas(64) CacheLine {
    std::array<std::byte, 64> bytes;
  };

  void prepare(size_t scratchBytes);
  void runOnTeam(Body body, const void *arguments);
  void serve(size_t thread);

  std::mutex turn; ///< Held for a whole run; guards the next four.
  kiln_cpu_team *team = nullptr;
  void *teamUser = nullptr;
  std::vector<std::vector<CacheLine>> scratch;
  std::vector<std::thread> workers;

  std::mutex mutex; ///< Guards the rest.
  std::condition_variable opened, drained;
  Body openBody = nullptr; ///< Null when there is no run to join.
  const void *openArguments = nullptr;
  uint64_t runs = 0;
  int joined = 0;
  bool stopping = false;
};

} // namespace kiln
