// From a user's .tile file to the request for its image.
#pragma once

#include "runtime/Api/Boundary.h"
#include "runtime/Devices/Targets.h"
#include "runtime/Images/Images.h"
#include "runtime/Images/KernelLibrary.h"

namespace kiln {

inline Request requestFor(const kiln_source &source, Target target) {
  Variant variant{.target = std::string(target.name)};
  if (source.constants)
    variant.constants = parseObject(source.constants, "constants");
  if (source.schedule)
    variant.schedule = parseObject(source.schedule, "schedule");
  const std::filesystem::path file = nonNull(source.path, "path");
  if (source.text)
    variant.sources[file.stem()] = source.text;
  return requestForFile(file, variant, kernelLibrary());
}

} // namespace kiln
