// The scales of fp8 tensors, as the hooks of kernels_src/hooks/descales.tile take them.
#pragma once

#include "runtime/Attention/Run/Operands.h"
#include "runtime/Attention/Run/Workspace.h"

namespace kiln::attention {

struct Descale {
  /// As the fields of `hook`.
  void addTo(Operands &operands, Name hook, Operands::Use use) const;

  Tensor factors;
  int64_t tokens, packed;
  int64_t group = 1; ///< So many heads share a factor.
};

/// The tensor that a descale belongs to.
struct Descaled {
  kiln_device device;
  kiln_layout layout;
  Axis batch, tokens, heads;
  int64_t groups = -1; ///< Of q: how many heads of k there are, for each of which one may be given.
};

/// `block` tokens share a factor, or with zero all of a sequence's.
Descale takeDescale(const char *name, const kiln_tensor *given, const Descaled &of, int32_t block);

/// The same, for one that a kernel writes.
Descale takeMeasured(const char *name, const kiln_tensor *given, const Descaled &of, int32_t block);

/// Room for such a one.
Descale carveMeasured(Workspace &workspace, const Descaled &of, int32_t block);

/// As (batch, heads, 1), and empty for NULL.
Tensor takeForHeads(const char *name, const kiln_tensor *given, const Descaled &of);

/// One element, of any rank.
Tensor takeNumber(const char *name, const kiln_tensor *given);

} // namespace kiln::attention
