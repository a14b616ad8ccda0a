#include "runtime/Devices/Targets.h"

#include <vector>

#include "runtime/Support/Error.h"
#include "runtime/Support/Settings.h"

namespace kiln {

Target targetNamed(std::string_view name, std::string_view argument) {
  std::vector<std::string_view> known;
  for (const Target &target : kTargets) {
    if (target.name == name)
      return target;
    known.push_back(target.name);
  }
  refuse("{}: expected one of {}, got '{}'", argument, fmt::join(known, ", "), name);
}

std::optional<Target> forcedTarget() {
  const std::string name = kTarget.value();
  if (name.empty())
    return std::nullopt;
  return targetNamed(name, kTarget.name);
}

} // namespace kiln
