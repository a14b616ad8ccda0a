#include "runtime/Attention/Configuration.h"

#include "runtime/Support/Dtype.h"

namespace kiln::attention {

using Json = nlohmann::json;

int tileWidth(int headSize) {
  const int step = headSize > 256 ? 64 : 32;
  return (headSize + step - 1) / step * step;
}

Descaling descalingOf(kiln_dtype dtype, int32_t block) {
  if (!isFp8(dtype))
    return Descaling::None;
  if (block == 0)
    return Descaling::PerHead;
  return block % 128 == 0 ? Descaling::PerWideBlock : Descaling::PerBlock;
}

const char *hookFor(Descaling descaling) {
  constexpr std::array kHooks{"unscaled",     "PerHead",  "PerBlock",
                              "PerWideBlock", "PerToken", "PerTokenPart"};
  return kHooks.at(static_cast<size_t>(descaling));
}

const char *layoutHook(kiln_layout layout, const char *name) {
  if (layout != KILN_LAYOUT_DENSE && layout != KILN_LAYOUT_PACKED)
    refuse("{}: expected dense or packed, got {}", name, static_cast<int>(layout));
  return layout == KILN_LAYOUT_PACKED ? "Packed" : "Dense";
}

const Option *Configuration::firstWith(Trait trait) const {
  const Option *first = nullptr;
  forEachOption([&]<size_t kRow> {
    if constexpr (kOptions[kRow].traits != 0)
      if ((kOptions[kRow].traits & trait) != 0 && hooked[kRow] && !first)
        first = &kOptions[kRow];
  });
  return first;
}

bool Configuration::treatsPastAlike() const {
  const auto isByHead = [](Descaling each) { return each <= Descaling::PerHead; };
  for (size_t row = 0; row < kOptions.size(); ++row)
    if (hooked[row] && (kOptions[row].traits & kAlike) == 0)
      return false;
  return std::ranges::all_of(descaling, isByHead);
}

Configuration Configuration::multiplying() const {
  Configuration inner = *this;
  if (!narrows)
    return inner;
  inner.dtype = inner.kvDtype = inner.keyDtype = KILN_DTYPE_E4M3;
  inner.descaling.fill(descalingOf(KILN_DTYPE_E4M3, KILN_NARROW_BLOCK));
  inner.strided = areResultsStrided;
  inner.hooked[Row("cache_batch_idx").number] = false; // The copies are in order.
  return inner;
}

Json Configuration::hooks(std::string_view slot) const {
  Json names = Json::array();
  for (size_t row = 0; row < kOptions.size(); ++row) {
    if (!hooked[row] || kOptions[row].slot != slot)
      continue;
    if ((kOptions[row].traits & kRefines) != 0)
      names.erase(names.size() - 1);
    names.push_back(kOptions[row].hookName);
  }
  return names;
}

const char *Configuration::hook(std::string_view slot, const char *otherwise) const {
  for (size_t row = 0; row < kOptions.size(); ++row)
    if (hooked[row] && kOptions[row].slot == slot)
      return kOptions[row].hookName;
  return otherwise;
}

Json Configuration::constants() const {
  Json constants{{"T", spell(dtype)},
                 {"BIAS_T", spell(biasDtype)},
                 {"STRIDED", strided},
                 {"HEAD_DIM", headWidth},
                 {"VALUE_DIM", valueWidth},
                 {"MODS_GATHER", modsGather},
                 {"q_descale", hookFor(descaling[0])},
                 {"k_descale", hookFor(descaling[1])},
                 {"v_descale", hookFor(descaling[2])},
                 {"finish", isDelayed ? "Delayed" : hook("finish", "as_it_is")}};
  if (hasFewKeys)
    constants["FEW_KEYS"] = true;
  if (roundsQueries)
    constants.update({{"T", spell(kvDtype)}, {"Q_T", spell(dtype)}});
  for (const char *slot : {"query_layout", "key_layout"})
    constants[slot] = hook(slot, "Dense");
  for (const char *slot : {"query_lengths", "key_lengths", "place", "visible", "score"})
    constants[slot] = hooks(slot);
  for (const char *slot : {"mask_mod", "score_mod", "dropout"})
    constants[slot] = hook(slot);
  if (tilesBias)
    constants["score"].back() = "TiledBias";
  if (Json &score = constants["score"]; restoresShift)
    score.insert(score.begin(), "Shift");
  return constants;
}

Json sequenceConstants(const Json &kernel) {
  Json constants{{"T", kernel.value("Q_T", kernel.at("T"))}};
  for (const char *name : {"query_layout", "query_lengths", "key_layout", "key_lengths", "place"})
    constants[name] = kernel.at(name);
  // Only these masks hide a sequence's leading keys from all its queries.
  Json &visible = constants["visible"] = Json::array();
  for (const Json &hook : kernel.at("visible"))
    if (hook == "WindowLeft" || hook == "Chunks")
      visible.push_back(hook);
  return constants;
}

} // namespace kiln::attention
