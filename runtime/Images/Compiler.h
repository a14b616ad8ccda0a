// The compiler as the runtime sees it: a child process that may be absent, and may crash.
#pragma once

#include <chrono>
#include <filesystem>

#include "cache/Builds.h"
#include "cache/Image.h"
#include "runtime/Devices/Targets.h"

namespace kiln {

/// The tools that the settings choose for one target.
struct Compiler {
  explicit Compiler(Target target);

  Image compile(const Request &request) const;

  std::filesystem::path kilnc;
  std::filesystem::path nvrtc; ///< Empty if none is used.
  Builds builds;
  std::chrono::duration<double> timeLimit = std::chrono::minutes(2);
};

/// How many times this process has run kilnc, and for how long in all.
uint64_t compileCount();
double compileMilliseconds();

/// What an entry for this target must match, whatever built it.
Builds anyBuild(Target target);

} // namespace kiln
