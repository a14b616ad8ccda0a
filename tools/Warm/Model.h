// What a Hugging Face config.json says of a model's attention.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include <kiln/kiln.h>

namespace kiln::tool {

struct Layer {
  /// MLA's compressed cache.
  struct Latent {
    int rank, ropeDim;

    auto operator<=>(const Latent &) const = default;
  };

  int headDim, valueDim;
  bool sharesKeys; ///< Between several heads.
  std::optional<Latent> latent;
  bool hasWindow, hasChunks, hasSoftcap, hasSinks, hasAlibi;

  auto operator<=>(const Layer &) const = default;
};

struct Model {
  kiln_dtype dtype;
  std::set<Layer> layers; ///< One of each kind.
  /// The numbers of the layers whose attention could not be worked out, by their type.
  std::map<std::string, std::vector<size_t>> unknown;
};

/// `dtype` replaces the file's. An error names the file, and the field that is missing or bad.
Model readModel(const std::filesystem::path &file, std::optional<kiln_dtype> dtype);

} // namespace kiln::tool
