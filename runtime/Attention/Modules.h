// The modules of kernels_src/ that a plan is made of.
#pragma once

#include <vector>

#include "runtime/Devices/Device.h"
#include "runtime/Images/Images.h"

namespace kiln::attention {

/// The same on every target, but for those of Counterparts.h. Its schedule table supplies the rest.
struct Module {
  /// A copy, in which these constants are added or changed.
  Module with(const nlohmann::json &changes) const;

  std::string name;
  nlohmann::json constants = nlohmann::json::object();
  std::map<std::string, std::string> sources; ///< The user's mods.
  bool isTunable = true;
};

void to_json(nlohmann::json &json, const Module &module);

/// Safe on any thread. Finding the target is not: that asks the driver, in the thread's context.
kiln_image obtainModule(const Module &module, kiln_device device, Target target);
/// Compiles in parallel.
std::vector<kiln_image> obtainModules(const std::vector<Module> &modules, kiln_device device);

/// Adds the tuned kernel too, if there is one, with its choice; and then returns that one.
kiln_image addModuleToBundle(const Module &module, std::string_view target,
                             const std::filesystem::path &bundle);

} // namespace kiln::attention
