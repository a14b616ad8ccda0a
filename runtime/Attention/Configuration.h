// All that is compiled into a plan of attention. Calls that have the same share their kernels,
// whatever their lengths and the values of their options.
#pragma once

#include <map>

#include <nlohmann/json.hpp>

#include "runtime/Attention/Declarations.h"

namespace kiln::attention {

constexpr int kMaxHeadDim = 576;
/// Wider heads leave no shared memory for tiles of a bias.
constexpr int kWidestBesideBias = 128;

/// Wider heads gain nothing from small tiles where keys are few, or where a mask leaves few.
constexpr int kWidestOnFewKeys = 128, kWidestOnFewSeen = 64;

/// Few widths, so that few kernels serve all head sizes.
int tileWidth(int headSize);

/// How an fp8 tensor finds its descale: one of the hooks of kernels_src/hooks/descales.tile.
enum class Descaling : uint8_t { None, PerHead, PerBlock, PerWideBlock, PerToken, PerTokenPart };

Descaling descalingOf(kiln_dtype dtype, int32_t block);
const char *hookFor(Descaling descaling);

/// The hook for a dense or packed tensor. It refuses any other layout as `name`.
const char *layoutHook(kiln_layout layout, const char *name);

struct Configuration {
  kiln_device device() const { return {deviceType, deviceIndex}; }
  bool has(Row option) const { return hooked[option.number]; }
  /// The first option that is on and has that trait, if any.
  const Option *firstWith(Trait trait) const;

  /// Whether centring the keys shifts the lse, since the kernels do not restore the scores.
  bool shiftsLse() const { return narrows && !restoresShift; }

  /// Whether the block mask is built from a mask in memory.
  bool listsMask() const { return blockMask == KILN_BLOCK_MASK_BUILT && !has("mask_mod"); }

  /// Whether queries of any sequences, on the same pages, would make the same of their past keys.
  bool treatsPastAlike() const;

  /// That of the kernels which multiply. Under `precision` they take the copies in fp8.
  Configuration multiplying() const;

  /// The names of the hooks that are on in a slot which takes several,
  nlohmann::json hooks(std::string_view slot) const;
  /// and the name of that in a slot which takes one.
  const char *hook(std::string_view slot, const char *otherwise = "None") const;
  /// Those that the forward and backward kernels have in common.
  nlohmann::json constants() const;

  auto operator<=>(const Configuration &) const = default;

  kiln_device_type deviceType;
  int32_t deviceIndex;
  kiln_dtype dtype, kvDtype, keyDtype, outDtype, biasDtype;
  int32_t headWidth, valueWidth, pageSize, decodeRows;
  std::array<bool, kOptions.size()> hooked; ///< For each row, whether it has a hook that is on.
  std::array<Descaling, 3> descaling;       ///< Of q, k and v.
  kiln_splits splits;
  kiln_block_mask_kind blockMask;
  bool strided, foldsHeads, fewRows, isScalePositive, modsGather, hasStatistics, hasRemainder;
  bool hasRoughWeights;
  bool sharesPrefixes, routesPrompts, turnsValues, tilesBias, hasFewKeys;
  bool roundsQueries;     ///< Under `precision`, if k and v are fp8: the kernel rounds q itself.
  bool narrows;           ///< Under `precision`, if they are not.
  bool areResultsStrided; ///< Then these alone decide `strided` for the kernels that multiply.
  bool restoresShift;     ///< Those give the scores back what centring the keys took from them.
  bool isDelayed;         ///< The scaling of fmha_v2's fp8 training.
  std::map<std::string, std::string> mods; ///< The texts of score_mod and mask_mod, if given.
};

/// Of a kernel's constants, those that say which tokens each sequence has.
nlohmann::json sequenceConstants(const nlohmann::json &kernel);

} // namespace kiln::attention
