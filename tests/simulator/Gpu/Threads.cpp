#include "tests/simulator/Gpu/Threads.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <map>

#include <fmt/format.h>

#include "tests/simulator/Gpu/Fault.h"
#include "tests/simulator/Gpu/Fiber.h"

namespace kiln::simulator {

/// One block runs at a time, so all of them use the same stacks.
static std::deque<Fiber> fibers;

// NOLINTNEXTLINE(bugprone-random-generator-seed): runs must repeat.
Threads::Threads(int count, int lanes, Order order)
    : lanes(lanes), order(order), readyLanes(count / lanes, ~uint64_t{0} >> (64 - lanes)),
      meetings(count / lanes), obstacles(count) {
  for (Meeting &meeting : meetings)
    meeting.operands.resize(lanes);
}

void Threads::run(const std::function<void()> &body, const std::function<bool()> &unblock) {
  fibers.resize(std::max(fibers.size(), obstacles.size()));
  for (Fiber &fiber : fibers)
    fiber.reset(body);

  do {
    while ((running = pick()) >= 0) {
      readyLanes[warp()] &= ~(uint64_t{1} << running % lanes);
      fibers[running].resume();
      if (!failure.empty())
        fault("thread {}: {}", running, failure);
    }
  } while (unblock());

  if (std::ranges::any_of(obstacles, std::identity()))
    fault("deadlock:{}", describeDeadlock());
}

int Threads::pick() {
  const bool down = order == Order::HighestFirst;
  const int shift = order == Order::Shuffled ? static_cast<int>(random() >> 1) : 0;
  for (int step = 0; step < warps(); ++step) {
    const int warp = down ? warps() - 1 - step : (step + shift / lanes) % warps();
    if (const uint64_t ready = readyLanes[warp]) {
      const int lane = down ? std::bit_width(ready) - 1
                            : (std::countr_zero(std::rotr(ready, shift)) + shift) % 64;
      return warp * lanes + lane;
    }
  }
  return -1;
}

void Threads::sleep(Obstacle &obstacle) {
  obstacle.sleepers.push_back(running);
  obstacles[running] = &obstacle;
  fibers[running].suspend();
}

void Threads::wake(Obstacle &obstacle) {
  for (const int thread : obstacle.sleepers) {
    obstacles[thread] = nullptr;
    readyLanes[thread / lanes] |= uint64_t{1} << thread % lanes;
  }
  obstacle.sleepers.clear();
}

const WarpOperands *Threads::converge(const std::string &instruction, Operands operands) {
  Meeting &meeting = meetings[warp()];
  if (meeting.present > 0 && meeting.instruction != &instruction)
    fault("the warp has diverged: other lanes are at `{}`", *meeting.instruction);
  meeting.instruction = &instruction;
  meeting.operands[running % lanes] = operands;
  if (++meeting.present == lanes)
    return &meeting.operands;
  sleep(meeting);
  return nullptr;
}

void Threads::disperse() {
  meetings[warp()].present = 0;
  wake(meetings[warp()]);
}

void Threads::stopIfFaulted() {
  if (!failure.empty())
    fibers[running].suspend();
}

std::string Threads::Meeting::describe() const {
  return fmt::format("{} more of its lanes to reach `{}`", operands.size() - present, *instruction);
}

std::string Threads::describeDeadlock() const {
  std::map<std::string, std::vector<int>> warpsByCause;
  for (int warp = 0; warp < warps(); ++warp) {
    // If some lanes wait only for their own warp, then what holds up the rest is the cause.
    const Obstacle *cause = nullptr;
    for (int lane = 0; lane < lanes; ++lane)
      if (const Obstacle *obstacle = obstacles[warp * lanes + lane])
        if (!cause || cause == &meetings[warp])
          cause = obstacle;
    if (cause)
      warpsByCause[cause->describe()].push_back(warp);
  }

  std::string report;
  for (const auto &[cause, warps] : warpsByCause)
    report += fmt::format("\n  {} {} {} for {}", warps.size() == 1 ? "warp" : "warps",
                          fmt::join(warps, ", "), warps.size() == 1 ? "waits" : "wait", cause);
  return report;
}

} // namespace kiln::simulator
