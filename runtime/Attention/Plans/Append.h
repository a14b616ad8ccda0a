// Filling a KV cache, and rotary embedding, as a use of append.tile.
#pragma once

#include "runtime/Attention/Run/Status.h"
#include "runtime/Attention/Run/Step.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class AppendPlan {
public:
  explicit AppendPlan(const kiln_append_options &options);

  static Module module(const kiln_append_options &options);

  void run(const kiln_append_arguments &arguments, const kiln_launch_options &options) const;

private:
  bool hasSlots() const { return planned.addressing == KILN_ADDRESS_BY_SLOT; }
  void takeCaches(Operands &operands, const kiln_append_arguments &given, Axis slabs,
                  Axis tokens) const;
  void takePlaces(Operands &operands, const kiln_append_arguments &given, Axes tokens) const;
  void takeAngles(Operands &operands, const kiln_append_arguments &given) const;

  kiln_append_options planned;
  Step step;
  Status status;
  int64_t columns;
};

} // namespace kiln::attention
