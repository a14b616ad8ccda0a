// Ways to break a kernel as it runs.
#pragma once

#include <map>

#include "tests/simulator/Harness.h"

namespace kiln::simulator {

using Saboteur = std::function<bool(const Step &)>;

/// "right", "wrong", or the fault that was reported.
template <typename Check>
std::string outcome(const Check &check, Saboteur sabotage, Order order = Order::LowestFirst) try {
  configure({.order = order, .sabotage = std::move(sabotage)});
  return check() ? "right" : "wrong";
} catch (const Error &error) {
  return error.what();
}

inline Saboteur without(std::string_view name) {
  return [=](const Step &step) { return step.is(name); };
}

/// Leaves out only each thread's `nth` such instruction, counting from zero.
inline Saboteur withoutOne(std::string_view name, int nth) {
  return [=, seen = std::map<int, int>()](const Step &step) mutable {
    return step.is(name) && seen[step.thread]++ == nth;
  };
}

inline Saboteur withoutAt(std::string_view name, uint32_t barrier) {
  return [=](const Step &step) { return step.is(name) && step.operands.get(0) == barrier; };
}

inline Saboteur adding(std::string_view name, int operand, int amount) {
  return [=](const Step &step) {
    if (step.is(name))
      step.operands.set(operand, step.operands.get(operand) + amount);
    return false;
  };
}

} // namespace kiln::simulator
