// Reading shared prefixes once: attention_step.tile finds them, and attention_prefix.tile attends
// to them, before the kernel that decodes. prefixes.tile says what they pass on.
#pragma once

#include "runtime/Attention/Run/Launches.h"
#include "runtime/Attention/Run/Problem.h"

namespace kiln::attention {

/// The caller's table of a step.
Tensor takeStep(const kiln_tensor *step, const Shape &shape, kiln_device device);

/// Immutable, so threads may share it.
class Prefixes {
public:
  struct Room {
    Tensor table, arrivals, averages, summaries;
  };

  /// The two that go with a decoding kernel of these constants.
  static std::array<Module, 2> modules(const nlohmann::json &decode);

  Prefixes(kiln_device device, Loader &loader);

  Room carve(Workspace &workspace, int64_t batch) const;

  /// Gives all three kernels their operands. False if this batch cannot share, which the one that
  /// decodes then sees too.
  bool pass(Operands &operands, const Options &options, const Shape &shape, const Room &room) const;

  Step find, attend;

private:
  int64_t workers, blockQ, width;
};

} // namespace kiln::attention
