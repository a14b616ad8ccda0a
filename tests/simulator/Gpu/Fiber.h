#pragma once

#include <cstddef>
#include <functional>

namespace kiln::simulator {

/// A function with a stack of its own, which it can leave and come back to. A kernel switches
/// millions of times, and `swapcontext` would make a system call at each.
class Fiber {
public:
  Fiber();
  Fiber(const Fiber &) = delete;
  Fiber &operator=(const Fiber &) = delete;
  ~Fiber();

  /// The next `resume` begins `body`, which must not throw. Whatever the fiber was doing is
  /// dropped, with no destructor run.
  void reset(const std::function<void()> &body);

  /// Returns once the fiber suspends itself or its body ends.
  void resume();
  void suspend();

private:
  static void start(Fiber *fiber);

  std::byte *stack;
  const std::function<void()> *body = nullptr;
  void *own = nullptr, *caller = nullptr; ///< Stack pointers.
};

} // namespace kiln::simulator
