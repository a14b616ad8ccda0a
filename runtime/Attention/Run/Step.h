// One kernel of a plan, whose parameters are found among the operands by their names.
#pragma once

#include "runtime/Attention/Modules.h"
#include "runtime/Attention/Run/Operands.h"
#include "runtime/Devices/Launcher.h"

namespace kiln::attention {

/// A parameter's name up to its dot.
inline std::string_view hookOf(std::string_view name) { return name.substr(0, name.find('.')); }

/// Immutable, so threads may share it.
class Step {
public:
  Step(kiln_image image, kiln_device device);
  Step(const Module &module, kiln_device device)
      : Step(obtainModule(module, device, targetOf(device)), device) {}

  const Launcher &launcher() const { return kernel; }

  /// As compiled, whether by default or by the schedule table.
  int64_t constant(const char *name) const;
  /// Into how many tickets a kernel that attends cuts the values' columns.
  int64_t valueParts() const;
  /// How many blocks its schedule puts on each multiprocessor.
  int64_t residents() const;

  /// Whether it draws its tickets from a counter.
  bool counts() const { return kernel.workspaceBytes() > 0; }
  /// Whether it writes to a field of a mod.
  bool learns() const;

  /// Refuses a bad dtype, device or stride by the caller's name for the tensor.
  void bind(ArgumentBlock &block, const Operands &operands) const;
  /// For a plan of one launch, whose workspace is the kernel's. With no work it is only checked.
  void launch(const Operands &operands, const kiln_launch_options &options,
              bool hasWork = true) const;

private:
  bool isCapture(std::string_view name) const;
  void refuseStrays(const Operands &operands) const;

  Launcher kernel;
  std::vector<std::string_view> mods;
  std::vector<std::optional<Name>> names; ///< One for each parameter, but none for a mod's field.
};

/// The steps of a plan, which are compiled in parallel, and then taken in the order of `modules`.
class Loader {
public:
  Loader(const std::vector<Module> &modules, kiln_device device)
      : images(obtainModules(modules, device)), device(device) {}

  Step next();
  /// How many of the steps so far count.
  int counting() const { return countingSteps; }

private:
  std::vector<kiln_image> images;
  kiln_device device;
  size_t taken = 0;
  int countingSteps = 0;
};

} // namespace kiln::attention
