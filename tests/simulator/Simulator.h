// A stand-in for CUDA's driver and HIP's runtime, with the one small GPU that KILN_SIMULATED_CHIP
// names behind them. Programs reach it through Kiln's own API; this header holds what a test may
// ask of it besides. See docs/simulator.md.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>

namespace kiln::simulator {

/// Which thread goes next, of those that can. It then runs until it has to wait.
enum class Order {
  LowestFirst,  ///< Producers run as far ahead as they may, and so does the first worker.
  HighestFirst, ///< Producers run only once every worker waits.
  Shuffled,     ///< At random, but alike in every run.
};

struct Chip {
  /// The one that KILN_SIMULATED_CHIP names, such as sm_86 or gfx942. By default sm_90.
  static Chip current();

  bool isAmd() const { return name.starts_with("gfx"); }
  int capability() const { return std::stoi(name.substr(3)); }
  int sharedBytes() const;

  std::string name;
};

using Cell = unsigned __int128;

/// One thread's operands of one instruction, each at the start of a cell. Inline
/// assembly has them in the order of its text, less its guard; an intrinsic has its results first.
class Operands {
public:
  Operands() = default;
  explicit Operands(Cell *cells) : cells(cells) {}

  template <typename T = uint32_t>
  T get(int index) const {
    T value;
    std::memcpy(static_cast<void *>(&value), at(index), sizeof(T));
    return value;
  }

  template <typename T>
  void set(int index, T value) const {
    std::memcpy(at(index), &value, sizeof(T));
  }

  void *at(int index) const { return cells + index; }
  Operands from(int index) const { return Operands(cells + index); }

private:
  Cell *cells = nullptr;
};

/// An instruction that a thread is about to execute.
struct Step {
  bool is(std::string_view name) const { return text.find(name) != std::string_view::npos; }

  std::string_view text; ///< The name of an intrinsic, or inline assembly with `$` for an operand.
  int thread;
  Operands operands;
};

struct Options {
  Order order = Order::LowestFirst;
  /// If set, it sees every step, may change its operands, and returns whether to leave it out.
  std::function<bool(const Step &)> sabotage;
  int cudaVersion = 13000; ///< The driver's.
};

/// Holds for later launches.
void configure(Options options);

} // namespace kiln::simulator
