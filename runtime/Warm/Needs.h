// The plans that an engine may come to make.
#pragma once

#include "runtime/Attention/Modules.h"
#include "runtime/Attention/Options.h"
#include "runtime/Warm/Engine.h"

namespace kiln::warm {

struct Needs {
  /// Of all the plans, each once.
  std::vector<attention::Module> modules() const;

  /// One plan's options for each set of kernels.
  std::map<attention::Configuration, attention::Options> attends;
  std::vector<kiln_append_options> appends;
  std::vector<kiln_merge_options> merges;
};

/// Asks the planner, and so needs no device.
Needs findNeeds(const std::vector<Layer> &layers, const Engine &engine);

} // namespace kiln::warm
