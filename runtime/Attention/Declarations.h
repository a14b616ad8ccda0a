// Every option of attention, declared once: its name, its place in the C API, and its hook in
// kernels_src/. Checking, planning, binding and Python's keywords all follow from this table.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/Attention/Option.h"

namespace kiln::attention {

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names of members.
#define KILN_TEST(field, test) #field, [](const Values &all) -> bool { return all.field test; }
#define KILN_SET(field, value) [](Values &all) { all.field = value; }
#define KILN_WHEN(field, value)                                                                    \
  Announcement { KILN_TEST(field, == value), KILN_SET(field, value) }
#define KILN_HAS(name) KILN_WHEN(has_##name, true)
#define KILN_VALUE(name)                                                                           \
  Option { #name, static_cast<decltype(Values::name) Values::*>(&Values::name) }
#define KILN_ARGUMENT(name, ...)                                                                   \
  Option { #name, &Arguments::name, __VA_ARGS__ }
// NOLINTEND(bugprone-macro-parentheses)

/// Of a mask that is given in rows, or else flat.
template <kiln_mask_kind kInRows, kiln_mask_kind kFlat>
constexpr Announcement maskIn() {
  return {"mask_kind",
          [](const Values &all) { return all.mask_kind == kInRows || all.mask_kind == kFlat; },
          KILN_SET(mask_kind, kInRows)};
}

constexpr void flattenMask(Values &all) {
  all.mask_kind = all.mask_kind == KILN_MASK_BOOL ? KILN_MASK_FLAT_BOOL : KILN_MASK_FLAT_BITS;
}

/// Hooks of one slot apply in the order of their rows.
inline constexpr std::array kOptions{
    // Where the queries are.
    KILN_ARGUMENT(cu_seqlens_q, KILN_WHEN(query_layout, KILN_LAYOUT_PACKED), Form::Bounds)
        .hook("query_layout", "Packed", "offsets")
        .is(kRagged | kAlike),
    KILN_ARGUMENT(seqused_q, KILN_HAS(seqused_q), Form::PerSequence)
        .hook("query_lengths", "Lengths", "lengths")
        .is(kRagged | kAlike),
    KILN_VALUE(min_seqlen_q).hook("query_lengths", "LongerThan", "least").is(kRagged),

    // Where the keys are.
    KILN_ARGUMENT(cu_seqlens_k, KILN_WHEN(key_layout, KILN_LAYOUT_PACKED), Form::Bounds)
        .hook("key_layout", "Packed", "offsets")
        .is(kRagged),
    KILN_ARGUMENT(block_table, KILN_WHEN(key_layout, KILN_LAYOUT_BLOCK_TABLE), Form::Table)
        .hook("key_layout", "BlockTable", "table")
        .is(kRagged | kOfCache | kServing | kAlike),
    KILN_ARGUMENT(page_indptr, KILN_WHEN(key_layout, KILN_LAYOUT_PAGE_LIST), Form::Bounds)
        .hook("key_layout", "PageList", "offsets")
        .is(kRagged | kOfCache | kServing | kAlike),
    KILN_ARGUMENT(page_indices, KILN_WHEN(key_layout, KILN_LAYOUT_PAGE_LIST), Form::List)
        .fills("key_layout", "pages"),
    KILN_ARGUMENT(last_page_len, KILN_HAS(last_page_len), Form::PerSequence)
        .hook("key_lengths", "LastPage", "last_page")
        .is(kAlike),
    KILN_ARGUMENT(seqused_k, KILN_HAS(seqused_k), Form::PerSequence)
        .hook("key_lengths", "Lengths", "lengths")
        .is(kRagged | kOfCache | kAlike),
    KILN_ARGUMENT(cache_leftpad, KILN_HAS(cache_leftpad), Form::PerSequence)
        .hook("key_lengths", "Padding", "padding")
        .is(kRagged | kOfCache | kServing),
    KILN_ARGUMENT(cache_batch_idx, KILN_HAS(cache_batch_idx), Form::PerSequence)
        .hook("key_lengths", "Slabs", "slabs")
        .is(kRagged | kOfCache | kServing | kAlike),

    // Their positions.
    KILN_VALUE(top_left).hook("place", "top_left"),
    KILN_ARGUMENT(query_offset, KILN_HAS(offsets))
        .hook("place", "Offsets", "query_offset")
        .is(kMoves),
    KILN_ARGUMENT(key_offset, KILN_HAS(offsets)).fills("place", "key_offset"),

    // Which keys a query sees.
    KILN_VALUE(causal).hook("visible", "causal").is(kAlike),
    KILN_VALUE(cp_world_size)
        .hook("visible", "CausalOverShards", "shards")
        .is(kRefines | kRagged | kServing),
    KILN_VALUE(cp_rank).fills("visible", "shard"),
    KILN_ARGUMENT(cp_seqused_k, {KILN_TEST(cp_world_size, > 0)}, Form::PerSequence)
        .fills("visible", "all_keys"),
    KILN_ARGUMENT(causal_sequences, KILN_HAS(causal_sequences), Form::Flags)
        .hook("visible", "CausalWhereFlagged", "flags")
        .is(kMoves | kRagged),
    Option{"window[0]", &Values::left}.offAt(-1).hook("visible", "WindowLeft", "left").is(kMoves),
    Option{"leading_keys", &Values::leadingKeys}
        .hook("visible", "WindowLeftAndLeading", "leading")
        .is(kRefines),
    Option{"window[1]", &Values::right}
        .offAt(-1)
        .hook("visible", "WindowRight", "right")
        .is(kMoves),
    KILN_VALUE(chunk).hook("visible", "Chunks", "chunk").is(kMoves),
    KILN_ARGUMENT(tree_mask, KILN_HAS(tree_mask), Form::Tree)
        .hook("visible", "TreeMask", "tree")
        .is(kRagged | kAlike),
    KILN_ARGUMENT(mask, maskIn<KILN_MASK_BOOL, KILN_MASK_FLAT_BOOL>(), Form::Mask)
        .hook("visible", "BoolMask", "mask"),
    KILN_ARGUMENT(mask_bits, maskIn<KILN_MASK_BITS, KILN_MASK_FLAT_BITS>(), Form::Bits)
        .hook("visible", "BitMask", "bits"),
    KILN_ARGUMENT(mask_offsets, {KILN_TEST(mask_kind, >= KILN_MASK_FLAT_BITS), flattenMask},
                  Form::Starts)
        .hook("visible", "FlatBitMask", "bit_offsets")
        .is(kRefines),
    KILN_ARGUMENT(key_indices, KILN_HAS(key_indices), Form::Picks)
        .hook("key_blocks", "KeyIndices", "ids"),
    KILN_VALUE(key_indices_block).fills("key_blocks", "run"),

    // Its scores, and its weights.
    Option{"scale", &Values::givenScale},
    KILN_ARGUMENT(qv, KILN_HAS(qv), Form::Outs)
        .hook("qv", "ValueQueries", "queries")
        .is(kOfCache | kServing),
    KILN_VALUE(softcap).hook("score", "Softcap", "cap").is(kAbsolute | kAlike),
    KILN_ARGUMENT(alibi_slopes, KILN_HAS(alibi_slopes), Form::Slopes)
        .hook("score", "Alibi", "slopes"),
    KILN_ARGUMENT(bias, {KILN_TEST(bias_dtype, != kiln_dtype{})}, Form::Scores)
        .hook("score", "Bias", "bias"),
    KILN_ARGUMENT(sinks, KILN_HAS(sinks), Form::PerHead)
        .hook("sinks", "Sinks", "logits")
        .is(kAbsolute | kAlike),
    KILN_VALUE(dropout).hook("dropout", "Dropout", "rate"),
    KILN_ARGUMENT(dropout_seed, {KILN_TEST(dropout, > 0)}, Form::Seed).fills("dropout", "seed"),

    // The user's own.
    KILN_VALUE(score_mod).hook("score_mod", "ScoreMod").is(kAbsolute),
    KILN_VALUE(mask_mod).hook("mask_mod", "MaskMod"),
    KILN_VALUE(mods_gather),
    KILN_VALUE(mask_gathers),
    KILN_VALUE(mask_ignores_batch),
    KILN_VALUE(mask_ignores_head),
    KILN_ARGUMENT(kv_num_blocks, {}, Form::Blocks),
    KILN_ARGUMENT(kv_indices, {}, Form::Blocks),
    KILN_ARGUMENT(full_kv_num_blocks, {}, Form::Blocks),
    KILN_ARGUMENT(full_kv_indices, {}, Form::Blocks),

    // fp8.
    KILN_VALUE(precision),
    KILN_ARGUMENT(q_descale, {}, Form::Descale),
    KILN_ARGUMENT(k_descale, {}, Form::Descale),
    KILN_ARGUMENT(v_descale, {}, Form::Descale),
    Option{"descale_block[0]", &Values::qBlock},
    Option{"descale_block[1]", &Values::kBlock},
    Option{"descale_block[2]", &Values::vBlock},
    KILN_VALUE(token_descales),
    KILN_VALUE(kv_dtype),
    KILN_VALUE(wide_keys),
    KILN_VALUE(latent_descales),
    KILN_VALUE(out_dtype),
    KILN_ARGUMENT(out_scale, KILN_HAS(out_scale), Form::Number)
        .hook("finish", "Scaled", "scale")
        .is(kServing | kAlike),

    // What guides the planner.
    Option{"pack_gqa", KILN_CHOICE_FOLD_HEADS, KILN_WHEN(fold_heads, true)},
    Option{"split", KILN_CHOICE_SPLITS, KILN_WHEN(splits, KILN_SPLITS_BALANCED)},
    Option{"block_mask", KILN_CHOICE_BLOCK_MASK, KILN_WHEN(block_mask, KILN_BLOCK_MASK_BUILT)},
    Option{"share_prefixes", KILN_CHOICE_SHARE_PREFIXES, KILN_WHEN(share_prefixes, true)},
    KILN_ARGUMENT(step),
    KILN_VALUE(split_keys),
    KILN_VALUE(batch_invariant),
    KILN_VALUE(max_seqlen_q),
};

#undef KILN_TEST
#undef KILN_SET
#undef KILN_WHEN
#undef KILN_HAS
#undef KILN_VALUE
#undef KILN_ARGUMENT

/// The number of an option's row, found as the code that names it is compiled.
struct Row {
  consteval Row(const char *name)
      : number(std::ranges::find(kOptions, name, &Option::name) - kOptions.begin()) {
    (void)kOptions.at(number);
  }

  size_t number;
};

/// Calls `action.operator()<kRow>()` for each row. Every call of attention walks the table, and
/// this way the walk is compiled to straight code.
void forEachOption(auto action) {
  [&]<size_t... kRows>(std::index_sequence<kRows...>) {
    (action.template operator()<kRows>(), ...);
  }(std::make_index_sequence<kOptions.size()>());
}

template <size_t kRow>
constexpr auto kPlace = std::get<kOptions[kRow].place.index()>(kOptions[kRow].place);

/// Whether an option is announced, or has other than its default.
template <size_t kRow>
bool isOn(const Values &values) {
  if constexpr (kOptions[kRow].announced.isSet != nullptr)
    return kOptions[kRow].announced.isSet(values);
  else if constexpr (std::is_same_v<decltype(kPlace<kRow>), const char *Values::*const>)
    return values.*kPlace<kRow> != nullptr;
  else
    return values.*kPlace<kRow> > kOptions[kRow].off;
}

} // namespace kiln::attention
