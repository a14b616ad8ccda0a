#pragma once

#include <optional>
#include <string>

#include "cache/Image.h"

namespace kiln {

struct CompileOptions {
  std::string nvrtcPath; ///< Without it, PTX is left for the CUDA driver to assemble.
  std::string processor; ///< LLVM's name of the processor that "cpu" means, if not the host's.
  /// Stop as soon as the image holds this file. "kernel.mlir", which is what the passes leave, is
  /// only made when it is named here.
  std::string lastFile;
  bool printAfterPasses = false; ///< To stderr.
};

/// Gives nothing after a mistake in the request, which it has then explained on stderr.
std::optional<Image> compile(const Request &request, const CompileOptions &options);

} // namespace kiln
