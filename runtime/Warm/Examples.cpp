#include "runtime/Warm/Examples.h"

#include <set>

namespace kiln::warm {
namespace {

struct Lengths {
  int64_t sequences, queries, keys; ///< The last two are for each sequence.
  int64_t hint;                     ///< max_seqlen_q

  auto operator<=>(const Lengths &) const = default;
};

/// Every small number, then steps of an eighth, and the limit itself.
std::vector<int64_t> ladderTo(int64_t limit) {
  std::vector<int64_t> rungs;
  for (int64_t rung = 1; rung < limit; rung += std::max<int64_t>(rung / 8, 1))
    rungs.push_back(rung);
  rungs.push_back(limit);
  return rungs;
}

/// For each count of queries, the least and the most of everything else.
std::set<Lengths> lengthsWithin(const Engine &engine) {
  const int64_t longest = std::min(engine.max_tokens, engine.max_keys);
  std::set<Lengths> all;
  for (const int64_t queries : ladderTo(longest)) {
    const int64_t most = std::min<int64_t>(engine.max_sequences, engine.max_tokens / queries);
    for (const int64_t sequences : {int64_t{1}, most})
      for (const int64_t keys : {queries, int64_t{engine.max_keys}})
        for (const int64_t hint : {int64_t{0}, queries, longest})
          all.insert({sequences, queries, keys, hint});
  }
  return all;
}

kiln_tensor contiguous(kiln_dtype dtype, kiln_device device, const std::vector<int64_t> &shape) {
  kiln_tensor tensor{nullptr, dtype, device, static_cast<int32_t>(shape.size())};
  int64_t stride = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    tensor.shape[axis] = shape[axis];
    tensor.strides[axis] = stride;
    stride *= shape[axis];
  }
  return tensor;
}

/// The tensors of one call. The options announce its others.
struct Tensors {
  Tensors(const Layer &layer, const Lengths &lengths) {
    const attention::Values &given = layer.options;
    const auto rows = [&](kiln_dtype dtype, kiln_layout layout, int64_t tokens, int64_t heads,
                          int64_t width) {
      if (layout == KILN_LAYOUT_PACKED)
        return contiguous(dtype, given.device, {lengths.sequences * tokens, heads, width});
      if (layout == KILN_LAYOUT_DENSE)
        return contiguous(dtype, given.device, {lengths.sequences, tokens, heads, width});
      const int64_t pages = lengths.sequences * (1 + (tokens - 1) / given.page_size);
      return contiguous(dtype, given.device, {pages, given.page_size, heads, width});
    };
    q = rows(given.dtype, given.query_layout, lengths.queries, layer.heads, given.head_dim);
    out = rows(given.out_dtype, given.query_layout, lengths.queries, layer.heads, given.value_dim);
    k = rows(given.wide_keys ? given.dtype : given.kv_dtype, given.key_layout, lengths.keys,
             layer.kvHeads, given.head_dim);
    v = rows(given.kv_dtype, given.key_layout, lengths.keys, layer.kvHeads, given.value_dim);
    offsets = contiguous(KILN_DTYPE_I32, given.device, {lengths.sequences + 1});
    lse = q.rank == 3
              ? contiguous(KILN_DTYPE_F32, given.device, {layer.heads, q.shape[0]})
              : contiguous(KILN_DTYPE_F32, given.device, {q.shape[0], layer.heads, q.shape[1]});
  }

  kiln_plan_arguments arguments(bool wantsLse) const {
    return {.q = &q,
            .k = &k,
            .v = &v,
            .out = &out,
            .lse = wantsLse ? &lse : nullptr,
            .cu_seqlens_q = q.rank == 3 ? &offsets : nullptr};
  }

  kiln_tensor q, k, v, out, lse, offsets;
};

} // namespace

void forEachExample(const Layer &layer, const Engine &engine, const ExampleTaker &take) {
  kiln_window window;
  kiln_plan_options options = layer.options.inC(window);
  uint32_t varying = engine.sometimes_forbidden;
  // These choices go by the strides of tensors that the examples lack.
  varying |= options.mask_kind == KILN_MASK_BOOL ? KILN_CHOICE_BLOCK_MASK : 0;
  varying |= options.bias_dtype != kiln_dtype{} ? KILN_CHOICE_TILE_BIAS : 0;
  // And this one by a window's width. The narrowest stands for all that it suits.
  if (layer.options.left >= 0) {
    window.left = 0, window.right = std::min<int64_t>(window.right, 1);
    varying |= KILN_CHOICE_FEW_KEYS;
  }
  for (const Lengths &lengths : lengthsWithin(engine)) {
    const Tensors tensors(layer, lengths);
    if (layer.options.max_seqlen_q == 0)
      options.max_seqlen_q = static_cast<int32_t>(lengths.hint);
    // Each subset of the flags, from all of them down to none.
    for (uint32_t some = varying;; some = (some - 1) & varying) {
      options.forbidden = layer.options.forbidden | some;
      for (const bool wantsLse : {false, true})
        take(options, tensors.arguments(wantsLse));
      if (some == 0)
        break;
    }
  }
}

} // namespace kiln::warm
