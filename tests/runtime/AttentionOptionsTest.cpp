// That each of attention's options and tensors reaches the kernel, or is refused by name.
#include <cmath>

#include "tests/runtime/AttentionFixture.h"

namespace kiln::test {
namespace {

using AttentionOptions = AttentionFixture;

TEST_F(AttentionOptions, PackedSequences) {
  options.query_layout = options.key_layout = KILN_LAYOUT_PACKED;
  options.has_seqused_q = options.has_seqused_k = true;
  const Plan packed = plan();
  Inputs in(5, 9);
  Inputs::pack({&in.q, &in.k, &in.v, &in.out, &in.lse});
  Integers queryOffsets{0, 2, 2, 4}, keyOffsets{0, 3, 5, 9}, queries{2, 0, 1}, keys{3, 1, 2};
  in.arguments.cu_seqlens_q = &queryOffsets;
  in.arguments.cu_seqlens_k = &keyOffsets;
  in.arguments.seqused_q = &queries;
  in.arguments.seqused_k = &keys;
  EXPECT_THAT(in.run(packed), areNear(2, 2, 6.5, 0, 0));

  const auto expect = [&](auto &field, auto value, const char *message) {
    expectRefusal([&] { in.run(packed); }, field, value, message);
  };
  expect(queryOffsets.shape[0], 0, "cu_seqlens_q: expected batch + 1 entries");
  expect(keyOffsets.shape[0], 3, "cu_seqlens_k: expected the shape (batch + 1) = (4), got (3)");
  expect(keyOffsets.dtype, KILN_DTYPE_I64, "cu_seqlens_k: expected dtype i32, got i64");
  expect(queries.shape[0], 4, "seqused_q: expected the shape (batch) = (3), got (4)");
  expect(queryOffsets.elements[3], 6, "cu_seqlens_q: the entries for sequence 2 are out of");
  expect(keyOffsets.elements[0], -1, "cu_seqlens_k: the entries for sequence 0 are out of");
  expect(queries.elements[1], 1, "seqused_q: the entry for sequence 1 is out of range");
  expect(keys.elements[2], 5, "seqused_k: the entry for sequence 2 is out of range");
  EXPECT_THAT(in.run(packed), areNear(2, 2, 6.5, 0, 0));
  EXPECT_EQ(kiln_device_check(kCpu), KILN_OK);

  queryOffsets.shape[0] = keyOffsets.shape[0] = 1;
  queries.shape[0] = keys.shape[0] = 0;
  EXPECT_THAT(in.run(packed), Each(0));
}

TEST_F(AttentionOptions, AListOfPages) {
  options.key_layout = KILN_LAYOUT_PAGE_LIST;
  options.page_size = 2;
  options.has_last_page_len = true;
  const Plan paged = plan();
  Inputs in(1, 6);
  for (kiln_tensor *pool : {&in.k, &in.v})
    *pool = denseTensor(pool->data, KILN_DTYPE_F32, kCpu, {3, 2, 1, 1});
  Integers bounds{0, 2}, pages{2, 0}, last{1};
  in.arguments.page_indptr = &bounds;
  in.arguments.page_indices = &pages;
  in.arguments.last_page_len = &last;
  EXPECT_THAT(in.run(paged), areNear((5 + 6 + 1) / 3));

  const auto expect = [&](auto &field, auto value, const char *message) {
    expectRefusal([&] { in.run(paged); }, field, value, message);
  };
  expect(in.k.shape[1], 1, "k: expected the shape (pages, page_size, kv heads, head_dim)");
  expect(bounds.elements[1], 3, "page_indptr: the entries for sequence 0 are out of");
  expect(pages.elements[1], 3, "page_indices: a page id of sequence 0 is out of range");
  expect(last.elements[0], 3, "last_page_len: the entry for sequence 0 is out of range");

  in.k.shape[0] = in.v.shape[0] = pages.shape[0] = bounds.elements[1] = 0;
  EXPECT_THAT(in.run(paged), ElementsAre(0));
}

TEST_F(AttentionOptions, WindowsAndOffsets) {
  kiln_window window{.left = 1, .right = 1, .leading_keys = 1};
  options.window = &window;
  options.top_left = options.has_offsets = true;
  const Plan windowed = plan();
  window.left = window.right = std::numeric_limits<int64_t>::max();
  Inputs in(1, 9);
  EXPECT_THAT(in.run(windowed), areNear(1.5));
  in.arguments.query_offset = 5;
  EXPECT_THAT(in.run(windowed), areNear((1 + 5 + 6 + 7) / 4.0));
  in.arguments.key_offset = 2;
  EXPECT_THAT(in.run(windowed), areNear(4));
  EXPECT_THAT(in.run(plan()), areNear(5));

  const auto run = [&] { in.run(windowed); };
  expectRefusal(run, in.arguments.query_offset, 1 << 29, "query_offset: positions must stay");
  expectRefusal(run, in.arguments.key_offset, std::numeric_limits<int64_t>::min(), "key_offset: ");
  in.k.shape[1] = in.v.shape[1] = 1 << 30;
  EXPECT_THAT(run, refuses("k: with a window, chunks or offsets"));
}

TEST_F(AttentionOptions, MasksAndBiasesBroadcast) {
  options.mask_kind = KILN_MASK_BITS;
  options.bias_dtype = KILN_DTYPE_F32;
  options.has_sinks = options.has_statistics = true;
  const Plan masked = plan();
  Inputs in(2, 9);
  Held<int8_t, KILN_DTYPE_I8> bits{0b100, 0b1};
  Floats bias({2, 1}, -1), sinks{0}, highest({1, 1, 2}, 9), total({1, 1, 2}, 9);
  bias.elements[1] += std::log(2.0F);
  in.arguments.mask_bits = &bits;
  in.arguments.bias = &bias;
  in.arguments.sinks = &sinks;
  in.arguments.highest = &highest;
  in.arguments.total = &total;
  EXPECT_THAT(in.run(masked), areNear((3 + 9) / 3.0, 2 * (3 + 9) / 5.0));
  EXPECT_THAT(highest.elements, areNear(0, std::log(2)));
  EXPECT_THAT(total.elements, areNear(3, 2.5));

  const auto expect = [&](auto &field, auto value, const char *message) {
    expectRefusal([&] { in.run(masked); }, field, value, message);
  };
  expect(bits.shape[0], 1, "mask_bits: rows of 1 bytes are too short for 9 keys");
  expect(bias.shape[1], 8,
         "bias: expected a shape that broadcasts to (batch, heads, queries, keys) = (1, 1, 2, 9), "
         "got (2, 8)");
  expect(bias.dtype, KILN_DTYPE_F16, "bias: expected dtype f32, got f16");
  expect(sinks.shape[0], 2, "sinks: expected the shape (heads) = (1), got (2)");
  expect(in.arguments.mask_bits, nullptr, "mask_bits: it is null, but the plan's mask_kind");
  expect(in.arguments.bias, nullptr, "bias: it is null, but the plan's bias_dtype");
  expect(in.arguments.total, nullptr, "total: it is null, but the plan's has_statistics");
}

TEST_F(AttentionOptions, NothingUnplannedIsIgnored) {
  const Plan plain = plan();
  Inputs in(1, 1);
  const auto run = [&] { in.run(plain); };
  const auto expect = [&](auto &field, auto value, const std::string &name) {
    expectRefusal(run, field, value, (name + ": it is given, but the plan's").c_str());
  };
#define KILN_EXPECT_REFUSAL(field) expect(in.arguments.field, &in.q, #field)
  KILN_EXPECT_REFUSAL(cu_seqlens_q);
  KILN_EXPECT_REFUSAL(cu_seqlens_k);
  KILN_EXPECT_REFUSAL(seqused_q);
  KILN_EXPECT_REFUSAL(seqused_k);
  KILN_EXPECT_REFUSAL(block_table);
  KILN_EXPECT_REFUSAL(page_indptr);
  KILN_EXPECT_REFUSAL(page_indices);
  KILN_EXPECT_REFUSAL(last_page_len);
  KILN_EXPECT_REFUSAL(mask);
  KILN_EXPECT_REFUSAL(mask_bits);
  KILN_EXPECT_REFUSAL(mask_offsets);
  KILN_EXPECT_REFUSAL(causal_sequences);
  KILN_EXPECT_REFUSAL(tree_mask);
  KILN_EXPECT_REFUSAL(bias);
  KILN_EXPECT_REFUSAL(alibi_slopes);
  KILN_EXPECT_REFUSAL(sinks);
  KILN_EXPECT_REFUSAL(dropout_seed);
  KILN_EXPECT_REFUSAL(highest);
  KILN_EXPECT_REFUSAL(total);
  KILN_EXPECT_REFUSAL(remainder);
  KILN_EXPECT_REFUSAL(out_scale);
  KILN_EXPECT_REFUSAL(qv);
  KILN_EXPECT_REFUSAL(cache_batch_idx);
  KILN_EXPECT_REFUSAL(cache_leftpad);
  KILN_EXPECT_REFUSAL(cp_seqused_k);
  KILN_EXPECT_REFUSAL(kv_num_blocks);
  KILN_EXPECT_REFUSAL(kv_indices);
  KILN_EXPECT_REFUSAL(full_kv_num_blocks);
  KILN_EXPECT_REFUSAL(full_kv_indices);
#undef KILN_EXPECT_REFUSAL
  expect(in.arguments.query_offset, 1, "query_offset");
  expect(in.arguments.key_offset, -1, "key_offset");
}

TEST_F(AttentionOptions, DropoutKeepsWhatItsMaskSays) {
  constexpr int kQueries = 3, kKeys = 70;
  options.dropout = 0.5;
  Inputs in(kQueries, kKeys);
  const Held<int64_t, KILN_DTYPE_I64> seed{12345};
  in.arguments.dropout_seed = &seed;
  in.run(plan());

  Held<int8_t, KILN_DTYPE_BOOL> kept({1, 1, kQueries, kKeys}, 0);
  const DropoutPlan masks({.dropout = 0.5});
  masks.run({.dropout_seed = &seed, .kept = &kept});
  for (int query = 0; query < kQueries; ++query) {
    const auto row = kept.elements.begin() + query * kKeys;
    const float sum = std::inner_product(row, row + kKeys, in.v.elements.begin(), 0.0F);
    EXPECT_NEAR(in.out.elements[query], 2 * sum / kKeys, 1e-4);
    EXPECT_NEAR(std::count(row, row + kKeys, 1), kKeys / 2, 15);
  }
  EXPECT_THAT([&] { masks.run({.kept = &kept}); }, refuses("dropout_seed: expected a tensor"));
}

} // namespace
} // namespace kiln::test
