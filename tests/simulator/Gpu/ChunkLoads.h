// `cp.async`, with which a thread copies up to 16 bytes from global to shared memory.
#pragma once

#include <list>

#include "tests/simulator/Gpu/Barriers.h"

namespace kiln::simulator {

/// A copy lands only when its thread waits for it, or when nothing else can happen and some thread
/// waits for a barrier that it holds. It then counts as its own thread's store.
class ChunkLoads {
public:
  ChunkLoads(const Threads &threads, const GlobalMemory &global, SharedMemory &shared)
      : threads(threads), global(global), shared(shared), pending(threads.count()) {}

  /// Reads only the first `valid` bytes, and writes zeros for the rest.
  void start(uint32_t to, uint64_t from, uint32_t size, uint32_t valid);
  void await();
  /// Makes the barrier wait for this thread's copies so far.
  void hold(MBarrier &barrier);
  /// Lands the oldest copies whose barrier a thread is waiting for, if there are any.
  bool finishAwaited();
  void checkIdle() const;

private:
  struct Chunk {
    uint32_t address, size;
    std::array<std::byte, kGrainBytes> data;
  };
  struct Hold {
    int thread;
    std::vector<Chunk> chunks;
    MBarrier *barrier;
  };

  void land(const Hold &hold);

  const Threads &threads;
  const GlobalMemory &global;
  SharedMemory &shared;
  std::vector<std::vector<Chunk>> pending; ///< For each thread.
  std::list<Hold> holds;
};

} // namespace kiln::simulator
