// The ways in which warps wait for one another.
#pragma once

#include <bitset>

#include "tests/simulator/Gpu/Memory.h"
#include "tests/simulator/Gpu/Threads.h"

namespace kiln::simulator {

/// A phase ends once all its arrivals have come, and all the bytes that they told it to expect.
class MBarrier final : public Obstacle {
public:
  MBarrier(Threads &threads, uint32_t address, int arrivals);

  void arrive(int expectedBytes = 0);
  void expectArrival() { ++pendingArrivals; }
  void receive(int bytes);
  /// Passes while the current phase has the other parity. A thread that sleeps through two phases
  /// therefore misses both.
  void wait(uint32_t parity);

  std::string describe() const override;

private:
  void endPhaseIfComplete();

  Threads &threads;
  uint32_t offset;
  int arrivals, pendingArrivals, pendingBytes = 0;
  uint32_t phase = 0;
};

/// The mbarriers in a block's shared memory.
class MBarriers {
public:
  MBarriers(Threads &threads, SharedMemory &shared) : threads(threads), shared(shared) {}

  void initialize(uint32_t address, int arrivals);
  /// Faults unless one was initialised there and nothing has overwritten it.
  MBarrier &at(uint32_t address);

private:
  Threads &threads;
  SharedMemory &shared;
  std::map<uint32_t, MBarrier> byAddress;
};

/// `bar.sync` and `bar.arrive`. One lane calls these for its whole warp.
class NamedBarriers {
public:
  explicit NamedBarriers(Threads &threads);

  void arrive(uint32_t number, uint32_t threadCount);
  void sync(uint32_t number, uint32_t threadCount);
  void checkIdle() const;

private:
  struct Barrier final : Obstacle {
    std::string describe() const override;

    uint32_t number = 0, threadCount = 0;
    std::bitset<kMaxThreads / kWarpThreads> arrived;
  };

  Threads &threads;
  std::array<Barrier, 16> barriers;
};

/// `setmaxnreg`: a warp that asks for more registers waits until others have given them up.
class RegisterPool final : public Obstacle {
public:
  RegisterPool(Threads &threads, int residents);

  void decrease(int count);
  void increase(int count);

  std::string describe() const override;

private:
  Threads &threads;
  std::vector<int> held; ///< By each thread of each warp.
  int spare = 0;
};

} // namespace kiln::simulator
