// What spares backward in fp8 a maximum in each step, and a transpose: hooks/digests.tile.
#pragma once

#include "runtime/Attention/Run/Problem.h"
#include "runtime/Attention/Run/Step.h"

namespace kiln::attention {

class Digests {
public:
  /// Whether a kernel that gives gradients can have them, by its constants.
  static bool suit(const nlohmann::json &gradients);
  /// That kernel, as it is with them.
  static Module reader(Module gradients);
  static Module writer(const nlohmann::json &gradients, bool ofKeys);

  explicit Digests(kiln_dtype incomingDtype) : incomingDtype(incomingDtype) {}

  /// Learns what one of a plan's kernels reads. Its table says whether that includes the copies.
  void note(const Module &module, const Step &step);

  void provide(Operands &operands, const Options &options, const Shape &shape,
               Workspace &workspace) const;

private:
  kiln_dtype incomingDtype;
  bool areRead = false, turnsQ = false, turnsK = false, turnsIncoming = false;
};

} // namespace kiln::attention
