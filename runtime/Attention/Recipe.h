// From a plan's options to the constants and hooks of the kernels in kernels_src/.
#pragma once

#include <map>

#include <kiln/kiln.h>
#include <nlohmann/json.hpp>

namespace kiln::attention {

/// A plan's options, checked, with defaults filled in and nothing borrowed.
struct Recipe {
  /// Delayed scaling is the training recipe's, whose plan supplies the operands that it adds.
  enum class Scaling : uint8_t { Own, Delayed };

  explicit Recipe(const kiln_plan_options &given, Scaling scaling = Scaling::Own);

  bool hasPages() const;
  /// Whether kernels do arithmetic on positions, which then need room on both sides.
  bool movesPositions() const;

  /// Those that the forward and backward kernels have in common.
  nlohmann::json constants() const;

  kiln_plan_options options; ///< Its pointers are null.
  float scale;
  kiln_window window;
  bool isDelayed;
  std::map<std::string, std::string> mods; ///< The texts of score_mod and mask_mod, if given.

private:
  void checkFp8();
  void checkServing();
  void takeMods();
};

constexpr int kMaxHeadDim = 576;

/// Few widths, so that few kernels serve all head sizes.
int tileWidth(int headSize);

/// Of a kernel's constants, those that say which tokens each sequence has.
nlohmann::json sequenceConstants(const nlohmann::json &kernel);

// These refuse what is out of range.

const char *descaleHook(const char *name, int32_t block);
const char *queryLayoutHook(kiln_layout layout, const char *name = "query_layout");

} // namespace kiln::attention
