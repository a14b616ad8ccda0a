#include "tests/simulator/Gpu/Barriers.h"

#include <algorithm>

#include "tests/simulator/Gpu/Fault.h"

namespace kiln::simulator {

//===- mbarriers ----------------------------------------------------------------------------===//

constexpr int kMaxCount = (1 << 20) - 1; ///< Of arrivals, and of bytes.

/// Stands in shared memory for an mbarrier's opaque state.
constexpr uint64_t kMBarrierMark = 0x7265'6972'7261'626D;

MBarrier::MBarrier(Threads &threads, uint32_t address, int arrivals)
    : threads(threads), offset(address - SharedMemory::kBase), arrivals(arrivals),
      pendingArrivals(arrivals) {
  if (arrivals < 1 || arrivals > kMaxCount)
    fault("an mbarrier cannot count {} arrivals", arrivals);
}

void MBarrier::arrive(int expectedBytes) {
  if (pendingArrivals == 0)
    fault("one arrival too many at {}", describe());
  --pendingArrivals;
  pendingBytes += expectedBytes;
  if (pendingBytes > kMaxCount)
    fault("too many bytes for {}", describe());
  endPhaseIfComplete();
}

void MBarrier::receive(int bytes) {
  pendingBytes -= bytes;
  endPhaseIfComplete();
}

void MBarrier::endPhaseIfComplete() {
  if (pendingArrivals != 0 || pendingBytes != 0)
    return;
  ++phase;
  pendingArrivals = arrivals;
  threads.wake(*this);
}

void MBarrier::wait(uint32_t parity) {
  if (parity > 1)
    fault("a parity is 0 or 1, not {}", parity);
  while (phase % 2 == parity)
    threads.sleep(*this);
}

std::string MBarrier::describe() const {
  return fmt::format("the mbarrier at shared offset {}, whose phase {} lacks {} of {} arrivals and "
                     "{} bytes",
                     offset, phase, pendingArrivals, arrivals, pendingBytes);
}

void MBarriers::initialize(uint32_t address, int arrivals) {
  shared.store(address, &kMBarrierMark, sizeof(kMBarrierMark), threads.current());
  if (!byAddress.try_emplace(address, threads, address, arrivals).second)
    fault("shared offset {} already holds an mbarrier", address - SharedMemory::kBase);
}

MBarrier &MBarriers::at(uint32_t address) {
  uint64_t state = 0;
  shared.load(address, &state, sizeof(state));
  if (state != kMBarrierMark)
    fault("shared offset {} holds no mbarrier", address - SharedMemory::kBase);
  return byAddress.at(address);
}

//===- Named barriers -----------------------------------------------------------------------===//

NamedBarriers::NamedBarriers(Threads &threads) : threads(threads) {
  for (uint32_t number = 0; number < barriers.size(); ++number)
    barriers[number].number = number;
}

void NamedBarriers::arrive(uint32_t number, uint32_t threadCount) {
  if (number >= barriers.size() || threadCount == 0 || threadCount % kWarpThreads != 0)
    fault("there is no named barrier {} for {} threads", number, threadCount);
  Barrier &barrier = barriers[number];
  if (barrier.arrived.any() && barrier.threadCount != threadCount)
    fault("this warp counts {} threads at {}", threadCount, barrier.describe());
  if (barrier.arrived[threads.warp()])
    fault("this warp arrives twice at {}", barrier.describe());

  barrier.threadCount = threadCount;
  if (barrier.arrived.set(threads.warp()).count() * kWarpThreads == threadCount) {
    barrier.arrived.reset();
    threads.wake(barrier);
  }
}

void NamedBarriers::sync(uint32_t number, uint32_t threadCount) {
  arrive(number, threadCount);
  if (barriers[number].arrived.any())
    threads.sleep(barriers[number]);
}

void NamedBarriers::checkIdle() const {
  for (const Barrier &barrier : barriers)
    if (barrier.arrived.any())
      fault("the block ends with arrivals left at {}", barrier.describe());
}

std::string NamedBarriers::Barrier::describe() const {
  return fmt::format("named barrier {}, which has {} of {} threads", number,
                     arrived.count() * kWarpThreads, threadCount);
}

//===- Registers ----------------------------------------------------------------------------===//

/// The threads of a multiprocessor start with an even share of the register file.
static int registersAtEntry(int threads) { return std::min(65536 / threads / 8 * 8, 256); }

RegisterPool::RegisterPool(Threads &threads, int residents)
    : threads(threads), held(threads.warps(), registersAtEntry(threads.count() * residents)) {}

void RegisterPool::decrease(int count) {
  int &own = held[threads.warp()];
  if (count > own)
    fault("{} registers are more than the {} that it has", count, own);
  spare += own - count;
  own = count;
  threads.wake(*this);
}

void RegisterPool::increase(int count) {
  int &own = held[threads.warp()];
  if (count < own)
    fault("{} registers are fewer than the {} that it has", count, own);
  while (spare < count - own)
    threads.sleep(*this);
  spare -= count - own;
  own = count;
}

std::string RegisterPool::describe() const {
  return fmt::format("registers, of which {} are spare", spare * kWarpThreads);
}

} // namespace kiln::simulator
