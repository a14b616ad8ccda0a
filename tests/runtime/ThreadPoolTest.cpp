#include "runtime/Devices/CPU/ThreadPool.h"

#include <atomic>
#include <bit>
#include <cstring>
#include <latch>
#include <set>

#include <gtest/gtest.h>

namespace kiln {
namespace {

template <typename Body>
void run(ThreadPool &pool, size_t scratchBytes, const Body &body) {
  pool.run(
      [](const void *closure, void *scratch) { (*static_cast<const Body *>(closure))(scratch); },
      &body, scratchBytes);
}

TEST(ThreadPool, GivesEachThreadAlignedScratchOfItsOwn) {
  ThreadPool pool(4);
  for (const size_t bytes : {1, 100'001}) {
    std::latch everyone(4);
    std::mutex mutex;
    std::set<void *> scratches;
    run(pool, bytes, [&](void *scratch) {
      EXPECT_EQ(std::bit_cast<uintptr_t>(scratch) % 64, 0U);
      std::memset(scratch, 1, bytes);
      everyone.arrive_and_wait();
      const std::scoped_lock lock(mutex);
      scratches.insert(scratch);
    });
    EXPECT_EQ(scratches.size(), 4U);
  }
}

TEST(ThreadPool, ARunEndsWithAllItsWorkDoneWhoeverElseCalls) {
  ThreadPool pool(4);
  std::vector<std::jthread> callers(3);
  for (std::jthread &caller : callers) {
    caller = std::jthread([&] {
      for (int round = 0; round < 500; ++round) {
        std::atomic<size_t> tickets;
        std::vector<int> done(round % 17);
        run(pool, 0, [&](void *) {
          for (size_t ticket = tickets++; ticket < done.size(); ticket = tickets++)
            ++done[ticket];
        });
        ASSERT_EQ(done, std::vector(done.size(), 1));
      }
    });
  }
}

TEST(ThreadPool, IsSizedByTheAffinityMask) {
  std::jthread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(ThreadPool::availableThreads(), 1);
  }).join();
}

} // namespace
} // namespace kiln
