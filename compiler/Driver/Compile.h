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

struct Outcome {
  std::optional<Image> image; ///< None after a mistake in the request.
  std::string diagnostics;
  bool wasScheduled = false; ///< If not, the mistake is one that no schedule could mend.
  std::string largestTiles;  ///< Of those that registers hold, with their places.
};

Outcome compile(const Request &request, const CompileOptions &options);

} // namespace kiln
