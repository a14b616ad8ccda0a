// The threads of one block, and the order in which they run.
#pragma once

#include <array>
#include <random>
#include <string>
#include <vector>

#include "tests/simulator/Simulator.h"

namespace kiln::simulator {

constexpr int kWarpThreads = 32;
constexpr int kMaxThreads = 1024;

/// Something that threads wait for.
class Obstacle {
public:
  virtual ~Obstacle() = default;

  /// Completes "warp 4 waits for", in the report of a deadlock.
  virtual std::string describe() const = 0;
  bool isAwaited() const { return !sleepers.empty(); }

private:
  friend class Threads;
  std::vector<int> sleepers;
};

using WarpOperands = std::vector<Operands>;

/// Each thread is a fiber. Nothing holds the lanes of a warp together but the instructions that
/// say so, which is all that PTX promises.
class Threads {
public:
  Threads(int count, int lanes, Order order);

  /// Runs `body` on every thread. While none can go on it calls `unblock`, and if that returns
  /// false it reports a deadlock.
  void run(const std::function<void()> &body, const std::function<bool()> &unblock);

  int count() const { return static_cast<int>(obstacles.size()); }
  int warps() const { return count() / lanes; }
  int current() const { return running; }
  int warp() const { return running / lanes; }

  void sleep(Obstacle &obstacle);
  void wake(Obstacle &obstacle);

  /// Waits for the warp's other lanes to reach `instruction`. The last to come is given everyone's
  /// operands, acts for them all, and then calls `disperse`; the others are given null after that.
  const WarpOperands *converge(const std::string &instruction, Operands operands);
  void disperse();

  /// No exception can pass through a kernel's frames, so a thread hands its fault to `run`.
  void recordFault(std::string message) { failure = std::move(message); }
  void stopIfFaulted();

private:
  struct Meeting final : Obstacle {
    std::string describe() const override;

    const std::string *instruction = nullptr;
    int present = 0;
    WarpOperands operands;
  };

  /// -1 if none can run.
  int pick();
  std::string describeDeadlock() const;

  int lanes; ///< Of a warp.
  Order order;
  std::minstd_rand random;
  int running = 0;
  std::vector<uint64_t> readyLanes;        ///< A mask for each warp.
  std::vector<Meeting> meetings;           ///< For each warp.
  std::vector<const Obstacle *> obstacles; ///< For each thread: null, unless it sleeps.
  std::string failure;
};

} // namespace kiln::simulator
