// What a Hugging Face config.json says of a model's attention.
#pragma once

#include <filesystem>
#include <optional>

#include <kiln/kiln.h>

namespace kiln::tool {

struct Model {
  /// MLA's compressed cache.
  struct Latent {
    int rank, ropeDim;
  };

  kiln_dtype dtype;
  int headDim, valueDim;
  bool sharesKeys; ///< Between several heads.
  std::optional<Latent> latent;

  // Some layers may have these two, and others not.
  bool hasWindows, hasChunks;
  bool hasSoftcap, hasSinks, hasAlibi;
};

/// `dtype` replaces the file's. An error names the file, and the field that is missing or bad.
Model readModel(const std::filesystem::path &file, std::optional<kiln_dtype> dtype);

} // namespace kiln::tool
