#include "runtime/Attention/Options.h"

#include <utility>

#include "runtime/Attention/Checks.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {
namespace {

constexpr int kMaxValueDim = 512;
constexpr int kMaxFp8BackwardHeadSize = 256;
constexpr int kMaxShards = 1024;

/// No two positions are further apart, so a longer window or chunk hides nothing more.
constexpr int64_t kLongestReach = int64_t{1} << 30;

template <typename T>
void checkNumber(const Option &option, T &value) {
  if constexpr (std::is_same_v<T, int32_t> || std::is_same_v<T, int64_t>) {
    if (value < option.off)
      refuse("{}: expected {} or more, got {}", option.keyword(), option.off, value);
    value = static_cast<T>(std::min<int64_t>(value, sizeof(T) == 8 ? kLongestReach : INT32_MAX));
  } else if constexpr (std::is_same_v<T, float>) {
    if (value < 0 || (value != 0 && !std::isnormal(value)))
      refuse("{}: expected 0 or a positive, normal number, got {}", option.name, value);
  }
}

} // namespace

Options::Options(const Values &given, Extras extras) : Values(given), Extras(extras) {
  checkNumbers();
  checkTypes();
  checkPrecision();
  checkPicks();
  checkServing();
  configure();
  checkBlockMask();
  if (trains)
    expectBackward();
}

bool Options::isInFp8() const { return isFp8(dtype) || precision != kiln_dtype{}; }

void Options::checkNumbers() {
  checkDropout(dropout);
  for (const int32_t block : {qBlock, kBlock, vBlock})
    atLeast("descale_blocks", block, 0);
  forEachOption([&]<size_t kRow> {
    if constexpr (requires { this->*kPlace<kRow>; })
      checkNumber(kOptions[kRow], this->*kPlace<kRow>);
  });
  if (leadingKeys != 0 && left == -1)
    refuse("leading_keys: they are exempt from a window's left side, but there is none");

  if (value_dim == 0)
    value_dim = head_dim;
  expectWithin("head_dim", head_dim, 1, kMaxHeadDim);
  expectWithin("value_dim", value_dim, 1, kMaxValueDim);
  factor = givenScale.value_or(1 / std::sqrt(head_dim + (has_qv ? value_dim : 0)));
  if (!std::isfinite(factor))
    refuse("scale: expected a finite number, got {}", factor);

  layoutHook(query_layout, "query_layout");
  expectWithin("key_layout", key_layout, KILN_LAYOUT_DENSE, KILN_LAYOUT_PAGE_LIST);
  expectWithin("mask_kind", mask_kind, KILN_MASK_NONE, KILN_MASK_FLAT_BOOL);
  expectWithin("splits", splits, KILN_SPLITS_NONE, KILN_SPLITS_INVARIANT);
  expectWithin("block_mask", block_mask, KILN_BLOCK_MASK_NONE, KILN_BLOCK_MASK_BUILT);
}

void Options::checkTypes() {
  if (!isWideFloat(dtype) && dtype != KILN_DTYPE_E4M3)
    refuse("dtype: expected e4m3, f16, bf16 or f32, got {}", spell(dtype));
  if (!isWideFloat(bias_dtype) && bias_dtype != kiln_dtype{})
    refuse("bias_dtype: expected f16, bf16 or f32, got {}", spell(bias_dtype));

  if (kv_dtype == kiln_dtype{})
    kv_dtype = dtype;
  const bool mayWiden = dtype == KILN_DTYPE_F16 || dtype == KILN_DTYPE_BF16;
  if (kv_dtype != dtype && !(mayWiden && isFp8(kv_dtype)))
    refuse("kv_dtype: expected {}{}, got {}", spell(dtype), mayWiden ? ", e4m3 or e5m2" : "",
           spell(kv_dtype));

  if (out_dtype == kiln_dtype{})
    out_dtype = isFp8(dtype) ? KILN_DTYPE_BF16 : dtype;
  expectFloats("out_dtype", out_dtype);
  for (const auto &[name, isSet] : {std::pair("out_dtype", out_dtype != dtype && !isFp8(out_dtype)),
                                    std::pair("descale_blocks", (qBlock | kBlock | vBlock) != 0),
                                    std::pair("out_scale", has_out_scale && !isFp8(out_dtype))})
    if (isSet && !isInFp8())
      expectFp8Inputs(name, dtype);
  if (token_descales)
    expectFp8Inputs("token_descales", kv_dtype);
  if (wide_keys && (!has_qv || kv_dtype == dtype))
    refuse("wide_keys: they go with qv in 16 bits, and v in fp8");
  if (token_descales && (kBlock | vBlock) != 0)
    refuse("descale_blocks and token_descales exclude each other");
  if (latent_descales && !wide_keys)
    refuse("latent_descales: they go with qv and k in 16 bits, and v in fp8");
  if (latent_descales && token_descales)
    refuse("latent_descales and token_descales exclude each other");
}

void Options::checkPrecision() const {
  if (precision == kiln_dtype{}) {
    if (has_narrowed)
      refuse("narrowed: only `precision` makes such copies");
    return;
  }
  if (precision != KILN_DTYPE_E4M3)
    refuse("precision: expected e4m3, got {}", spell(precision));
  if (isFp8(dtype))
    refuse("precision: q is fp8 already; give it descales instead");
  const bool narrows = kv_dtype == dtype;
  if (!narrows && kv_dtype != precision)
    refuse("precision: k and v must be e4m3 or as wide as q, not {}", spell(kv_dtype));
  if (narrows && hasPages())
    refuse("{}: precision does not quantise pages; keep them in fp8 instead",
           key_layout == KILN_LAYOUT_BLOCK_TABLE ? "block_table" : "page_indptr");
  if (!narrows && has_narrowed)
    refuse("narrowed: beside k and v in fp8, `precision` makes no copies");
  for (const auto &[name, isSet] :
       {std::pair("descale_blocks", narrows && (qBlock | kBlock | vBlock) != 0),
        std::pair("qv", has_qv), std::pair("remainder", has_remainder)})
    if (isSet)
      refuse("{} and precision exclude each other", name);
}

void Options::checkPicks() {
  if (!has_key_indices) {
    if (key_indices_block != 0)
      refuse("key_indices_block needs key_indices");
    return;
  }
  for (const auto &[name, isSet] :
       {std::pair("split", splits != KILN_SPLITS_NONE), std::pair("dropout", dropout > 0),
        std::pair("block_mask", block_mask != KILN_BLOCK_MASK_NONE),
        std::pair("descale_blocks", (qBlock | kBlock | vBlock) != 0),
        std::pair("precision", precision != kiln_dtype{} && !isFp8(kv_dtype))})
    if (isSet)
      refuse("{} and key_indices exclude each other", name);
  // A tile is one query's heads, so its bits depend on no other query.
  fold_heads = few_rows = true, batch_invariant = false;
}

void Options::checkServing() {
  if (hasPages())
    atLeast("page_size", page_size, 1);
  else if (page_size != 0 || has_last_page_len)
    refuse("{}: only keys in pages have one", page_size ? "page_size" : "last_page_len");
  if (has_last_page_len && key_layout == KILN_LAYOUT_BLOCK_TABLE)
    refuse("last_page_len: a block_table does not say which page is the last, so give seqused_k");
  if (has_cache_leftpad && key_layout == KILN_LAYOUT_PACKED)
    refuse("cache_leftpad: it is for keys that are dense or in pages");
  if (has_cache_batch_idx && key_layout != KILN_LAYOUT_DENSE &&
      key_layout != KILN_LAYOUT_BLOCK_TABLE)
    refuse("cache_batch_idx: it is for keys that are dense or have a block_table");
  if (has_causal_sequences && causal)
    refuse("causal and causal_sequences exclude each other");

  if (split_keys > 0 && splits == KILN_SPLITS_NONE)
    refuse("split_keys: it is given, but keys are not split");
  if (splits != KILN_SPLITS_NONE && has_statistics)
    refuse("splits: a merged result has no statistics");
  if (splits != KILN_SPLITS_NONE && batch_invariant)
    splits = KILN_SPLITS_INVARIANT;
  few_rows |= has_qv || batch_invariant || splits == KILN_SPLITS_INVARIANT;

  expectWithin("cp_world_size", cp_world_size, 0, kMaxShards);
  expectWithin("cp_rank", cp_rank, 0, std::max(cp_world_size - 1, 0));
  if (cp_world_size == 0)
    return;
  if (!causal || left >= 0 || right >= 0 || chunk > 0 || has_offsets || top_left ||
      has_alibi_slopes)
    refuse("cp_world_size: it needs causal, and no window, chunk, offsets, top_left or ALiBi");
  if (has_tree_mask)
    refuse("cp_world_size: it excludes tree_mask");
  if (score_mod || mask_mod)
    refuse("cp_world_size: it excludes {}", mask_mod ? "mask_mod" : "score_mod");
}

void Options::configure() {
  causal |= right == 0;
  if (causal)
    right = -1;
  const bool narrows = precision != kiln_dtype{} && !isFp8(kv_dtype);
  const auto ofCache = [&](int32_t block) {
    if (latent_descales)
      return Descaling::PerTokenPart;
    return token_descales ? Descaling::PerToken : descalingOf(kv_dtype, block);
  };
  compiled = {.deviceType = device.type,
              .deviceIndex = device.index,
              .dtype = dtype,
              .kvDtype = kv_dtype,
              .keyDtype = wide_keys ? dtype : kv_dtype,
              .outDtype = out_dtype,
              .biasDtype = bias_dtype == kiln_dtype{} ? KILN_DTYPE_F32 : bias_dtype,
              .headWidth = tileWidth(head_dim),
              .valueWidth = tileWidth(value_dim),
              .pageSize = page_size,
              .decodeRows = decodeRows,
              .descaling = {descalingOf(dtype, qBlock),
                            wide_keys ? Descaling::None : ofCache(kBlock), ofCache(vBlock)},
              .splits = splits,
              .blockMask = block_mask,
              .strided = strided,
              .foldsHeads = fold_heads,
              .fewRows = few_rows,
              // A GPU may flush a subnormal scale to zero.
              .isScalePositive = factor > 0 && std::isnormal(factor),
              .modsGather = mods_gather && (score_mod || mask_mod),
              .hasStatistics = has_statistics,
              .hasRemainder = has_remainder,
              .hasRoughWeights = isInFp8() && without_lse && !has_statistics && dropout == 0,
              .turnsValues = turnsValues,
              .tilesBias = tilesBias,
              .hasFewKeys = hasFewKeys,
              .roundsQueries = precision == kv_dtype,
              .narrows = narrows,
              .areResultsStrided = narrows && strided && !hasPlainResults,
              .isDelayed = isDelayed};
  forEachOption([&]<size_t kRow> {
    if constexpr (kOptions[kRow].hookName != nullptr)
      compiled.hooked[kRow] = isOn<kRow>(*this);
  });
  compiled.sharesPrefixes = share_prefixes && decodeRows > 0 && dtype != KILN_DTYPE_F32 &&
                            hasPages() && compiled.treatsPastAlike();
  compiled.routesPrompts = (batch_invariant || splits == KILN_SPLITS_INVARIANT) && !has_qv &&
                           block_mask == KILN_BLOCK_MASK_NONE;
  compiled.restoresShift = narrows && compiled.firstWith(kAbsolute);
  if (const char *text = std::exchange(score_mod, nullptr))
    compiled.mods["score_mod"] = text;
  if (const char *text = std::exchange(mask_mod, nullptr))
    compiled.mods["mask_mod"] = text;
}

void Options::checkBlockMask() const {
  if (block_mask == KILN_BLOCK_MASK_NONE)
    return;
  if (compiled.listsMask() && mask_kind != KILN_MASK_BOOL)
    refuse("block_mask: it is built from a mask_mod or a mask, but there is neither");
  if (const Option *ragged = compiled.firstWith(kRagged))
    refuse("block_mask: it excludes {}", ragged->name);
  if (fold_heads || splits != KILN_SPLITS_NONE)
    refuse("block_mask: it excludes {}", fold_heads ? "folded heads" : "split keys");
}

void Options::expectBackward() const {
  if (const Option *serving = compiled.firstWith(kServing))
    refuse("{}: it is for serving, and has no backward pass", serving->name);
  if (kv_dtype != dtype || token_descales)
    refuse("{}: it is for serving, and has no backward pass",
           token_descales ? "token_descales" : "kv_dtype");
  if (has_key_indices && isInFp8())
    refuse("key_indices: they have no backward pass in fp8");
  if (isFp8(out_dtype) && !isDelayed)
    refuse("out_dtype: a result in fp8 has no backward pass, outside fp8 training");
  for (const auto &[name, size] : {std::pair("head_dim", head_dim), {"value_dim", value_dim}})
    if (isInFp8() && size > kMaxFp8BackwardHeadSize)
      refuse("{}: the backward pass in fp8 takes 1 to {}, got {}", name, kMaxFp8BackwardHeadSize,
             size);
}

} // namespace kiln::attention
