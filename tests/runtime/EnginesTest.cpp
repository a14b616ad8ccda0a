// The forms in which engines give their lengths, masks, scales and slots.
#include "tests/runtime/AttentionFixture.h"

namespace kiln::test {
namespace {

using Longs = Held<int64_t, KILN_DTYPE_I64>;
using Bools = Held<int8_t, KILN_DTYPE_BOOL>;
using Fp8s = Held<uint8_t, KILN_DTYPE_E4M3>;

constexpr uint8_t kFp8One = 0x38, kFp8Largest = 0x7E;

struct Engines : AttentionFixture {
  static void planAndRun(const kiln_plan_options &options, const kiln_plan_arguments &arguments) {
    const Plan plan(options, arguments);
    std::vector<char> workspace(plan.workspaceBytes(arguments));
    plan.run(arguments, {.workspace = workspace.data(), .workspace_bytes = workspace.size()});
  }

  const kiln_plan_options whole{.forbidden = KILN_CHOICE_SPLITS};
};

TEST_F(Engines, MasksAndLengths) {
  Inputs in(2, 5);
  const Longs length{4}, starts{0, 8};
  Bools flag{1}, tree({2, 2}, 1), flat({8}, 1);
  in.arguments.seqused_k = &length, in.arguments.causal_sequences = &flag;
  in.arguments.tree_mask = &tree, in.arguments.mask = &flat, in.arguments.mask_offsets = &starts;
  planAndRun(whole, in.arguments);
  EXPECT_THAT(in.out.elements, areNear((1 + 2 + 3) / 3.0, (1 + 2 + 3 + 4) / 4.0));

  flag.elements[0] = tree.elements[2] = flat.elements[0] = 0;
  planAndRun(whole, in.arguments);
  EXPECT_THAT(in.out.elements, areNear((2 + 3 + 4) / 3.0, (1 + 2 + 4) / 3.0));
}

TEST_F(Engines, ARowOfPagesIsPickedAndPadded) {
  Inputs in(1, 6);
  for (kiln_tensor *cache : {&in.k, &in.v})
    *cache = denseTensor(cache->data, cache->dtype, kCpu, {3, 2, 1, 1});
  Integers table({2, 2}, 0), padding{1};
  table.elements[2] = 2;
  const Longs row{1};
  in.arguments.block_table = &table;
  in.arguments.cache_batch_idx = &row, in.arguments.cache_leftpad = &padding;
  planAndRun(whole, in.arguments);
  EXPECT_THAT(in.out.elements, areNear((6 + 1 + 2) / 3.0));
}

TEST_F(Engines, TokensAreWrittenToSlotsAndReadWithTheirOwnDescales) {
  Floats fresh({3, 1, 1}, 448), kDescale({1, 2, 1}, 0), vDescale({1, 2, 1}, 0);
  fresh.elements[2] = 3 * 448;
  const Longs slots{1, -1, 0};
  const Fp8s k({1, 2, 1, 1}, 0), v({1, 2, 1, 1}, 0), q({1, 1, 1, 1}, 0);
  AppendPlan({.dtype = KILN_DTYPE_F32,
              .cache_dtype = KILN_DTYPE_E4M3,
              .addressing = KILN_ADDRESS_BY_SLOT,
              .token_descales = true})
      .run({.k = &fresh,
            .v = &fresh,
            .k_cache = &k,
            .v_cache = &v,
            .k_descale = &kDescale,
            .v_descale = &vDescale,
            .slot_mapping = &slots});
  EXPECT_THAT(v.elements, Each(kFp8Largest));
  EXPECT_THAT(vDescale.elements, areNear(3, 1));

  const Floats out({1, 1, 1, 1}, 0);
  planAndRun(
      {.token_descales = true},
      {.q = &q, .k = &k, .v = &v, .out = &out, .k_descale = &kDescale, .v_descale = &vDescale});
  EXPECT_NEAR(out.elements[0], 2 * 448, 448 / 16.0);
}

TEST_F(Engines, WideQueriesGiveAScaledOutputInFp8) {
  Inputs in(1, 3);
  const Fp8s out({1, 1, 1, 1}, 0);
  const Floats scale{0.5};
  in.arguments.out = &out, in.arguments.out_scale = &scale;
  planAndRun(whole, in.arguments);
  EXPECT_THAT(out.elements, ElementsAre(kFp8One));
}

} // namespace
} // namespace kiln::test
