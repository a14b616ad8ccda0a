// Transposed copies of fp8 tensors in the workspace, as kernels_src/lib/turning.tile lays them out.
#pragma once

#include "runtime/Attention/Run/Launches.h"
#include "runtime/Attention/Run/Problem.h"

namespace kiln::attention {

/// How many slots the tokens of all heads take.
int64_t turnedSlots(const Descaled &of);
Tensor carveTurned(Workspace &workspace, kiln_dtype dtype, int64_t slots, int64_t width);

/// Whether its table has a kernel read such copies. Only some targets gain by them.
bool readsTurned(const Step &step);

/// A use of attention_turn.tile, before a forward kernel.
class Turner {
public:
  static Module module(const nlohmann::json &forward);

  Turner(const Step &attend, Loader &loader) : turn(loader.next()), isRead(readsTurned(attend)) {}

  void provide(Operands &operands, const Options &options, const Shape &shape,
               Workspace &workspace) const;
  void add(Launches &launches, const Operands &operands, const Options &options,
           const Shape &shape) const;

private:
  Step turn;
  bool isRead;
};

} // namespace kiln::attention
