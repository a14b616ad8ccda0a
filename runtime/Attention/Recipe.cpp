#include "runtime/Attention/Recipe.h"

#include <cmath>
#include <utility>

#include "runtime/Attention/Checks.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {
namespace {

using Json = nlohmann::json;

constexpr int kMaxValueDim = 512;
constexpr int kMaxShards = 1024;

/// No two positions are further apart, so a longer window or chunk hides nothing more.
constexpr int64_t kLongestReach = int64_t{1} << 30;

int64_t reach(const char *name, int64_t value, int64_t least) {
  return std::min(atLeast(name, value, least), kLongestReach);
}

float checkedScale(const kiln_plan_options &options) {
  const double valueDim = options.value_dim != 0 ? options.value_dim : options.head_dim;
  if (!options.scale)
    return static_cast<float>(1 / std::sqrt(options.head_dim + (options.has_qv ? valueDim : 0)));
  if (!std::isfinite(*options.scale))
    refuse("scale: expected a finite number, got {}", *options.scale);
  return *options.scale;
}

kiln_window checkedWindow(const kiln_window *given) {
  if (!given)
    return {.left = -1, .right = -1};
  if (given->leading_keys != 0 && given->left == -1)
    refuse("leading_keys: they are exempt from a window's left side, but there is none");
  return {reach("window", given->left, -1), reach("window", given->right, -1),
          reach("leading_keys", given->leading_keys, 0)};
}

/// The names of the hooks that are on.
Json hooks(std::initializer_list<std::pair<const char *, bool>> candidates) {
  Json names = Json::array();
  for (const auto &[name, on] : candidates)
    if (on)
      names.push_back(name);
  return names;
}

} // namespace

int tileWidth(int headSize) {
  const int step = headSize > 256 ? 64 : 32;
  return (headSize + step - 1) / step * step;
}

Json sequenceConstants(const Json &kernel) {
  Json constants;
  for (const char *name :
       {"T", "query_layout", "query_lengths", "key_layout", "key_lengths", "place"})
    constants[name] = kernel.at(name);
  // Only these masks hide a sequence's leading keys from all its queries.
  Json &visible = constants["visible"] = Json::array();
  for (const Json &hook : kernel.at("visible"))
    if (hook == "WindowLeft" || hook == "Chunks")
      visible.push_back(hook);
  return constants;
}

const char *descaleHook(const char *name, int32_t block) {
  if (atLeast(name, block, 0) == 0)
    return "PerHead";
  return block % 128 == 0 ? "PerWideBlock" : "PerBlock";
}

const char *queryLayoutHook(kiln_layout layout, const char *name) {
  if (layout != KILN_LAYOUT_DENSE && layout != KILN_LAYOUT_PACKED)
    refuse("{}: expected dense or packed, got {}", name, static_cast<int>(layout));
  return layout == KILN_LAYOUT_PACKED ? "Packed" : "Dense";
}

Recipe::Recipe(const kiln_plan_options &given, Scaling scaling)
    : options(given), scale(checkedScale(given)), window(checkedWindow(given.window)),
      isDelayed(scaling == Scaling::Delayed) {
  options.scale = nullptr;
  options.window = nullptr;
  options.chunk = reach("chunk", given.chunk, 0);
  if (options.value_dim == 0)
    options.value_dim = options.head_dim;

  if (!isWideFloat(options.dtype) && options.dtype != KILN_DTYPE_E4M3)
    refuse("dtype: expected e4m3, f16, bf16 or f32, got {}", spell(options.dtype));
  if (!isWideFloat(options.bias_dtype) && options.bias_dtype != kiln_dtype{})
    refuse("bias_dtype: expected f16, bf16 or f32, got {}", spell(options.bias_dtype));
  checkFp8();
  expectWithin("head_dim", options.head_dim, 1, kMaxHeadDim);
  expectWithin("value_dim", options.value_dim, 1, kMaxValueDim);
  expectWithin("key_layout", options.key_layout, KILN_LAYOUT_DENSE, KILN_LAYOUT_PAGE_LIST);
  expectWithin("mask_kind", options.mask_kind, KILN_MASK_NONE, KILN_MASK_FLAT_BITS);
  atLeast("min_seqlen_q", options.min_seqlen_q, 0);
  checkDropout(options.dropout);
  if (options.softcap < 0 || (options.softcap != 0 && !std::isnormal(options.softcap)))
    refuse("softcap: expected 0 or a positive, normal number, got {}", options.softcap);

  if (hasPages())
    atLeast("page_size", options.page_size, 1);
  else if (options.page_size != 0 || options.has_last_page_len)
    refuse("{}: only keys in pages have one", options.page_size ? "page_size" : "last_page_len");

  checkServing();
  takeMods();
}

void Recipe::checkFp8() {
  if (options.out_dtype == kiln_dtype{})
    options.out_dtype = isFp8(options.dtype) ? KILN_DTYPE_BF16 : options.dtype;
  expectFloats("out_dtype", options.out_dtype);
  const auto [q, k, v] = options.descale_blocks;
  for (const auto &[name, isSet] : {std::pair("out_dtype", options.out_dtype != options.dtype),
                                    std::pair("descale_blocks", q != 0 || k != 0 || v != 0),
                                    std::pair("out_scale", options.has_out_scale)})
    if (isSet)
      expectFp8Inputs(name, options.dtype);
}

void Recipe::checkServing() {
  if (options.kv_dtype == kiln_dtype{})
    options.kv_dtype = options.dtype;
  const bool mayWiden = options.dtype == KILN_DTYPE_F16 || options.dtype == KILN_DTYPE_BF16;
  if (options.kv_dtype != options.dtype && !(mayWiden && isFp8(options.kv_dtype)))
    refuse("kv_dtype: expected {}{}, got {}", spell(options.dtype),
           mayWiden ? ", e4m3 or e5m2" : "", spell(options.kv_dtype));

  expectWithin("splits", options.splits, KILN_SPLITS_NONE, KILN_SPLITS_INVARIANT);
  if (atLeast("split_keys", options.split_keys, 0) > 0 && options.splits == KILN_SPLITS_NONE)
    refuse("split_keys: it is given, but keys are not split");
  if (options.splits != KILN_SPLITS_NONE && options.has_statistics)
    refuse("splits: a merged result has no statistics");
  options.few_rows |= options.has_qv || options.splits == KILN_SPLITS_INVARIANT;

  if ((options.has_cache_batch_idx || options.has_cache_leftpad) &&
      options.key_layout != KILN_LAYOUT_DENSE)
    refuse("{}: it is for keys that are neither packed nor in pages",
           options.has_cache_leftpad ? "cache_leftpad" : "cache_batch_idx");

  expectWithin("cp_world_size", options.cp_world_size, 0, kMaxShards);
  expectWithin("cp_rank", options.cp_rank, 0, std::max(options.cp_world_size - 1, 0));
  if (options.cp_world_size > 0 &&
      (!options.causal || movesPositions() || options.top_left || options.has_alibi_slopes))
    refuse("cp_world_size: it needs causal, and no window, chunk, offsets, top_left or ALiBi");
}

void Recipe::takeMods() {
  if (const char *text = std::exchange(options.score_mod, nullptr))
    mods["score_mod"] = text;
  if (const char *text = std::exchange(options.mask_mod, nullptr))
    mods["mask_mod"] = text;
  if (!mods.empty() && options.cp_world_size > 0)
    refuse("cp_world_size: it excludes {}", mods.begin()->first);

  expectWithin("block_mask", options.block_mask, KILN_BLOCK_MASK_NONE, KILN_BLOCK_MASK_BUILT);
  if (options.block_mask == KILN_BLOCK_MASK_NONE)
    return;
  if (options.block_mask == KILN_BLOCK_MASK_BUILT && !mods.contains("mask_mod"))
    refuse("block_mask: it is built from a mask_mod, but there is none");
  for (const auto &[name, isSet] :
       {std::pair("packed queries", options.query_layout != KILN_LAYOUT_DENSE),
        std::pair("packed or paged keys", options.key_layout != KILN_LAYOUT_DENSE),
        std::pair("seqused_q", options.has_seqused_q),
        std::pair("seqused_k", options.has_seqused_k),
        std::pair("min_seqlen_q", options.min_seqlen_q > 0),
        std::pair("cache_batch_idx", options.has_cache_batch_idx),
        std::pair("cache_leftpad", options.has_cache_leftpad),
        std::pair("cp_world_size", options.cp_world_size > 0),
        std::pair("folded heads", options.fold_heads),
        std::pair("split keys", options.splits != KILN_SPLITS_NONE)})
    if (isSet)
      refuse("block_mask: it excludes {}", name);
}

bool Recipe::hasPages() const {
  return options.key_layout == KILN_LAYOUT_BLOCK_TABLE ||
         options.key_layout == KILN_LAYOUT_PAGE_LIST;
}

bool Recipe::movesPositions() const {
  return window.left >= 0 || window.right >= 0 || options.chunk > 0 || options.has_offsets;
}

Json Recipe::constants() const {
  constexpr std::array kKeyLayoutHooks{"Dense", "Packed", "BlockTable", "PageList"};
  const bool hasBias = options.bias_dtype != kiln_dtype{};
  const bool causal = options.causal || window.right == 0;
  const auto descale = [](kiln_dtype dtype, int32_t block) {
    return isFp8(dtype) ? descaleHook("descale_blocks", block) : "unscaled";
  };
  return {
      {"T", spell(options.dtype)},
      {"BIAS_T", spell(hasBias ? options.bias_dtype : KILN_DTYPE_F32)},
      {"STRIDED", options.strided},
      {"HEAD_DIM", tileWidth(options.head_dim)},
      {"VALUE_DIM", tileWidth(options.value_dim)},
      {"query_layout", queryLayoutHook(options.query_layout)},
      {"query_lengths",
       hooks({{"Lengths", options.has_seqused_q}, {"LongerThan", options.min_seqlen_q > 0}})},
      {"key_layout", kKeyLayoutHooks.at(options.key_layout)},
      {"key_lengths", hooks({{"LastPage", options.has_last_page_len},
                             {"Lengths", options.has_seqused_k},
                             {"Padding", options.has_cache_leftpad},
                             {"Slabs", options.has_cache_batch_idx}})},
      {"place", hooks({{"top_left", options.top_left}, {"Offsets", options.has_offsets}})},
      {"visible",
       hooks({{options.cp_world_size > 0 ? "CausalOverShards" : "causal", causal},
              {window.leading_keys > 0 ? "WindowLeftAndLeading" : "WindowLeft", window.left >= 0},
              {"WindowRight", window.right >= 0 && !causal},
              {"Chunks", options.chunk > 0},
              {"BoolMask", options.mask_kind == KILN_MASK_BOOL},
              {"BitMask", options.mask_kind == KILN_MASK_BITS},
              {"FlatBitMask", options.mask_kind == KILN_MASK_FLAT_BITS}})},
      {"score", hooks({{"Shift", options.has_score_shift},
                       {"Softcap", options.softcap > 0},
                       {"Alibi", options.has_alibi_slopes},
                       {"Bias", hasBias}})},
      {"mask_mod", mods.contains("mask_mod") ? "MaskMod" : "None"},
      {"score_mod", mods.contains("score_mod") ? "ScoreMod" : "None"},
      {"MODS_GATHER", options.mods_gather && !mods.empty()},
      {"dropout", options.dropout > 0 ? "Dropout" : "None"},
      {"q_descale", descale(options.dtype, options.descale_blocks.q)},
      {"k_descale", descale(options.kv_dtype, options.descale_blocks.k)},
      {"v_descale", descale(options.kv_dtype, options.descale_blocks.v)},
      {"finish", isDelayed               ? "Delayed"
                 : options.has_out_scale ? "Scaled"
                                         : "as_it_is"},
  };
}

} // namespace kiln::attention
