// Compiling many kernels at once: for a device, or into a bundle.
#pragma once

#include "runtime/Devices/Targets.h"
#include "runtime/Warm/Needs.h"

namespace kiln::warm {

/// Makes each plan once, so that all that is done only the first time is done.
void load(const Needs &needs, kiln_device device, const kiln_warm_options &options);

void fillBundle(const std::vector<attention::Module> &modules, std::string_view target,
                const kiln_warm_options &options);

/// Adds to a bundle what the calls of a module need today on that target. Returns the first.
kiln_image addWithSuccessors(const attention::Module &module, std::string_view target,
                             const std::filesystem::path &bundle);

} // namespace kiln::warm
