// One kernel of kernels_src/, whose parameters are found among the operands by their names.
#pragma once

#include <variant>

#include "runtime/Attention/Modules.h"
#include "runtime/Attention/Operands.h"
#include "runtime/Devices/Launcher.h"

namespace kiln::attention {

/// Immutable, so threads may share it.
class Stage {
public:
  using Value = std::variant<const Tensor *, const int64_t *, const double *>;
  using Source = Value (*)(const Operands &);

  Stage(kiln_image image, kiln_device device);

  const Launcher &launcher() const { return kernel; }

  /// As compiled, whether by default or by the schedule table.
  int64_t constant(const char *name) const;

  /// Whether it writes to a field of a mod.
  bool learns() const;

  /// Refuses a bad dtype, device or stride by the caller's name for the tensor.
  ArgumentBlock bind(const Operands &operands) const;

private:
  void refuseStrays(const Operands &operands) const;

  Launcher kernel;
  std::vector<Source> sources; ///< One for each parameter. That of a mod's field is null.
  std::vector<std::string_view> mods;
};

} // namespace kiln::attention
