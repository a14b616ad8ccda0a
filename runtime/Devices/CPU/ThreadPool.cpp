#include "runtime/Devices/CPU/ThreadPool.h"

#include <sched.h>

#include <atomic>

namespace kiln {

int ThreadPool::availableThreads() {
  std::array<cpu_set_t, 8> mask{}; // Linux allows 8,192 processors, and one set holds 1,024.
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0)
    return 1;
  return CPU_COUNT_S(sizeof mask, mask.data());
}

ThreadPool::~ThreadPool() {
  {
    const std::scoped_lock lock(mutex);
    stopping = true;
  }
  opened.notify_all();
  for (std::thread &worker : workers)
    worker.join();
}

void ThreadPool::borrow(kiln_cpu_team *lent, void *user) {
  const std::scoped_lock myTurn(turn);
  team = lent, teamUser = user;
}

void ThreadPool::reserve(size_t scratchBytes) {
  const std::scoped_lock myTurn(turn);
  prepare(scratchBytes);
}

void ThreadPool::prepare(size_t scratchBytes) {
  for (std::vector<CacheLine> &lines : scratch)
    if (lines.size() * sizeof(CacheLine) < scratchBytes)
      lines.resize(scratchBytes / sizeof(CacheLine) + 1);
  while (!team && workers.size() + 1 < scratch.size())
    workers.emplace_back(&ThreadPool::serve, this, workers.size() + 1);
}

void ThreadPool::run(Body body, const void *arguments, size_t scratchBytes) {
  const std::scoped_lock myTurn(turn);
  prepare(scratchBytes);
  if (team)
    return runOnTeam(body, arguments);

  std::unique_lock lock(mutex);
  openBody = body;
  openArguments = arguments;
  ++runs;
  lock.unlock();
  opened.notify_all();

  body(arguments, scratch[0].data());

  lock.lock();
  openBody = nullptr;
  drained.wait(lock, [&] { return joined == 0; });
}

void ThreadPool::runOnTeam(Body body, const void *arguments) {
  std::atomic<size_t> next = 0;
  auto job = [&] {
    if (const size_t thread = next++; thread < scratch.size())
      body(arguments, scratch[thread].data());
  };
  team([](void *closure) { (*static_cast<decltype(job) *>(closure))(); }, &job, teamUser);
}

void ThreadPool::serve(size_t thread) {
  std::unique_lock lock(mutex);
  for (uint64_t served = 0;;) {
    opened.wait(lock, [&] { return stopping || (openBody && runs != served); });
    if (stopping)
      return;
    served = runs;
    const Body body = openBody;
    const void *arguments = openArguments;
    ++joined;
    lock.unlock();

    body(arguments, scratch[thread].data());

    lock.lock();
    if (--joined == 0)
      drained.notify_one();
  }
}

} // namespace kiln
