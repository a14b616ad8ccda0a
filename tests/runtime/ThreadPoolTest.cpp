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

TEST(ThreadPool, RunsOnABorrowedTeamUntilThatIsReturned) {
  kiln_cpu_team *const team = [](void (*job)(void *), void *argument, void *size) {
    std::vector<std::jthread> members;
    while (members.size() < *static_cast<size_t *>(size))
      members.emplace_back(job, argument);
  };
  ThreadPool pool(4);
  std::mutex mutex;
  std::set<void *> scratches;
  std::set<std::thread::id> threads;
  const auto note = [&](void *scratch) {
    const std::scoped_lock lock(mutex);
    scratches.insert(scratch);
    threads.insert(std::this_thread::get_id());
  };
  for (size_t size : {2, 4, 9}) { // Those beyond the pool's size have no scratch, and stay idle.
    scratches.clear();
    pool.borrow(team, &size);
    run(pool, 1, note);
    EXPECT_EQ(scratches.size(), std::min<size_t>(size, 4));
  }
  EXPECT_FALSE(threads.contains(std::this_thread::get_id()));

  pool.borrow(nullptr, nullptr);
  run(pool, 1, note);
  EXPECT_TRUE(threads.contains(std::this_thread::get_id()));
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
