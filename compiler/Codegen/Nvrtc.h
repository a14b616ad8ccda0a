#pragma once

#include <string>
#include <vector>

#include "llvm/Support/Error.h"

namespace kiln {

struct NvrtcOutput {
  std::string cubin;
  std::string log;
};

/// Compiles CUDA source with the NVRTC library at `path`, which needs neither a GPU nor a toolkit.
/// Refuses a release that is not known to be good.
llvm::Expected<NvrtcOutput> runNvrtc(const std::string &path, const std::string &source,
                                     const std::vector<std::string> &options);

} // namespace kiln
