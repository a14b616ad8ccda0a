#pragma once

#include <variant>

#include "tests/simulator/Gpu/Block.h"

namespace kiln::simulator {

using LaneModel = std::function<void(Block &, Operands)>;
/// For an instruction that brings a warp together. It is called once, for all the lanes.
using WarpModel = std::function<void(Block &, const WarpOperands &)>;
using Model = std::variant<LaneModel, WarpModel>;

/// One place in a kernel that needs the hardware.
struct Instruction {
  /// Finds the model for `spelling`, or throws a `Fault` that names it. That is one of:
  ///
  ///     llvm.nvvm.elect.sync            an intrinsic
  ///     @$ st.global.u32 [$], $;        inline assembly, with its operands' numbers left out
  ///     cp.async... 16, ?;              the same, where a predicate follows the size
  ///     load 4 bytes in addrspace(3)    a load, store or atomic of LLVM's own
  ///     pin 64                          an empty assembly statement with that many results
  explicit Instruction(std::string_view spelling);

  bool isGuarded;
  std::string text; ///< Without the guard, and with `{4}` for `{$, $, $, $}`.
  Model model;
};

} // namespace kiln::simulator
