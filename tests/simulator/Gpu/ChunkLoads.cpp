#include "tests/simulator/Gpu/ChunkLoads.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/simulator/Gpu/Fault.h"

namespace kiln::simulator {

void ChunkLoads::start(uint32_t to, uint64_t from, uint32_t size, uint32_t valid) {
  if (valid > size)
    fault("a copy of {} bytes cannot read {}", size, valid);
  shared.beginWrite(to, size);
  Chunk &chunk = pending[threads.current()].emplace_back(Chunk{.address = to, .size = size});
  if (valid > 0)
    std::memcpy(chunk.data.data(), global.at(from, valid, size), valid);
}

void ChunkLoads::land(const Hold &hold) {
  for (const auto &[address, size, data] : hold.chunks) {
    shared.finishWrite(address, data.data(), size);
    shared.store(address, data.data(), size, hold.thread, hold.barrier != nullptr);
  }
  if (hold.barrier)
    hold.barrier->arrive();
}

void ChunkLoads::await() {
  holds.remove_if([&](const Hold &hold) {
    const bool isOwn = hold.thread == threads.current();
    if (isOwn)
      land(hold);
    return isOwn;
  });
  land({threads.current(), std::exchange(pending[threads.current()], {}), nullptr});
}

void ChunkLoads::hold(MBarrier &barrier) {
  barrier.expectArrival();
  holds.push_back({threads.current(), std::exchange(pending[threads.current()], {}), &barrier});
}

bool ChunkLoads::finishAwaited() {
  const auto hold =
      std::ranges::find_if(holds, [](const Hold &hold) { return hold.barrier->isAwaited(); });
  if (hold == holds.end())
    return false;
  land(*hold);
  holds.erase(hold);
  return true;
}

void ChunkLoads::checkIdle() const {
  if (!holds.empty() || !std::ranges::all_of(pending, std::ranges::empty))
    fault("the block ends while cp.async is still writing its shared memory");
}

} // namespace kiln::simulator
