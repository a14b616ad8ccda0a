// Forward attention's C API on the CPU: plans, shapes and limits.
#include <bit>
#include <cmath>
#include <thread>

#include "tests/runtime/AttentionFixture.h"

namespace kiln::test {
namespace {

using Attention = AttentionFixture;

TEST_F(Attention, CausalIsAlignedBottomRight) {
  options.causal = true;
  Inputs inputs(4, 2);
  EXPECT_THAT(inputs.run(plan()), areNear(0, 0, 1, 1.5));
  EXPECT_THAT(inputs.lse.elements, areNear(-kInfinity, -kInfinity, 1, 1 + std::log(2)));
}

TEST_F(Attention, TakesAnyFiniteScale) {
  for (const float scale : {0.5F, 0.0F, -0.25F, 1e-42F}) {
    options.scale = &scale;
    Inputs inputs(1, 3);
    EXPECT_THAT(inputs.run(plan()), areNear(2)) << scale;
    EXPECT_THAT(inputs.lse.elements, areNear(scale + std::log(3))) << scale;
  }
}

TEST_F(Attention, LseIsOptional) {
  Inputs inputs(3, 5);
  inputs.arguments.lse = nullptr;
  EXPECT_THAT(inputs.run(plan()), areNear(3, 3, 3));
}

TEST_F(Attention, EmptyWorkSucceeds) {
  Inputs noKeys(2, 0);
  EXPECT_THAT(noKeys.run(plan()), ElementsAre(0, 0));
  EXPECT_THAT(noKeys.lse.elements, Each(-kInfinity));
  EXPECT_NO_THROW(Inputs(0, 5).run(plan()));

  for (const int axis : {0, 2}) {
    Inputs none(2, 2);
    none.q.shape[axis] = none.k.shape[axis] = none.v.shape[axis] = none.out.shape[axis] = 0;
    none.arguments.lse = nullptr;
    EXPECT_THAT(none.run(plan()), Each(-1));
  }
}

TEST_F(Attention, ThreadsShareAPlanAndNumbersCompileNothing) {
  const Plan shared = plan();
  const uint64_t compiles = kiln_compile_count();
  std::vector<std::jthread> threads;
  for (const int length : {1, 127, 129, 301})
    threads.emplace_back([&, length] {
      EXPECT_THAT(Inputs(length, length).run(shared), Each(FloatNear((length + 1) / 2, 1e-3)));
    });
  threads.clear();
  const float scale = 3;
  options.scale = &scale;
  options.head_dim = 32;
  plan();
  EXPECT_EQ(kiln_compile_count(), compiles);
}

TEST_F(Attention, ABadOptionIsNamed) {
  const auto expect = [&](auto &field, auto value, const char *message) {
    expectRefusal([&] { plan(); }, field, value, message);
  };
  expect(options.dtype, KILN_DTYPE_I8, "dtype: expected e4m3, f16, bf16 or f32, got i8");
  expect(options.bias_dtype, KILN_DTYPE_BOOL, "bias_dtype: expected f16, bf16 or f32, got bool");
  expect(options.head_dim, 0, "head_dim: expected 1 to 576, got 0");
  expect(options.head_dim, 577, "head_dim: expected 1 to 576, got 577");
  expect(options.head_dim, 576, "value_dim: expected 1 to 512, got 576");
  expect(options.device.index, 1, "device: there is no cpu:1");
  expect(options.query_layout, KILN_LAYOUT_PAGE_LIST, "query_layout: expected dense or packed");
  expect(options.key_layout, KILN_LAYOUT_BLOCK_TABLE, "page_size: expected 1 or more, got 0");
  expect(options.page_size, 16, "page_size: only keys in pages have one");
  expect(options.has_last_page_len, true, "last_page_len: only keys in pages have one");
  expect(options.chunk, -1, "chunk: expected 0 or more");
  expect(options.min_seqlen_q, -1, "min_seqlen_q: expected 0 or more");
  const kiln_window backwards{0, -2}, onlyLeading{-1, 0, 4};
  expect(options.window, &backwards, "window: expected -1 or more, got -2");
  expect(options.window, &onlyLeading, "leading_keys: ");
  for (const float number : {kInfinity, std::nanf("")})
    expect(options.scale, &number, "scale: expected a finite number");
  for (const float number : {-1.0F, kInfinity, std::nanf("")}) {
    expect(options.softcap, number, "softcap: ");
    expect(options.dropout, number, "dropout: ");
  }
  expect(options.dropout, 1, "dropout: ");
}

TEST_F(Attention, ABadTensorIsNamed) {
  const Plan shared = plan();
  Inputs in(4, 6);
  const auto expect = [&](auto &field, auto value, const char *message) {
    expectRefusal([&] { in.run(shared); }, field, value, message);
  };
  expect(in.q.shape[3], 128,
         "q: expected the shape (batch, queries, heads, head_dim) = (any, any, any, 1), "
         "got (1, 4, 1, 128)");
  expect(in.k.shape[0], 2, "k: expected the shape");
  expect(in.v.shape[1], 5, "v: expected the shape");
  expect(in.out.shape[1], 5, "out: expected the shape");
  expect(in.lse.shape[2], 3, "lse: expected the shape");
  expect(in.q.rank, 3, "q: expected the shape");
  expect(in.q.rank, 99, "q: expected rank 4, got 99");
  expect(in.v.dtype, KILN_DTYPE_BF16, "v: expected dtype f32, got bf16");
  expect(in.k.device.type, KILN_DEVICE_CUDA, "k: expected device cpu, got cuda:0");
  expect(in.out.strides[1], 0, "out: an output must not overlap itself");
  expect(in.lse.strides[2], 0, "lse: an output must not overlap itself");
  expect(in.arguments.k, nullptr, "k: expected a tensor, got null");
  for (const int kvHeads : {0, 2}) {
    in.v.shape[2] = kvHeads;
    expect(in.k.shape[2], kvHeads, "k: its ");
  }
  EXPECT_THAT(in.lse.elements, Each(-1));
}

TEST_F(Attention, OnlyAStridedPlanTakesAnyLastStride) {
  options.value_dim = 2;
  Inputs in(1, 3);
  Floats out({1, 1, 1, 2}, 0);
  in.arguments.out = &out;
  in.v.shape[3] = 2;
  in.v.strides[3] = 0;
  EXPECT_TRUE(kiln_needs_strided(&in.v));
  EXPECT_THAT([&] { in.run(plan()); }, refuses("v: the last stride must be 1, but is 0"));
  options.strided = true;
  in.run(plan());
  EXPECT_THAT(out.elements, areNear(2, 2));
}

TEST_F(Attention, OnAGpuAlignmentDecidesWhatIsStrided) {
  const auto needsStrided = [](kiln_device_type type, intptr_t address, int64_t rows,
                               int64_t stride) {
    const kiln_tensor tensor{
        std::bit_cast<void *>(address), KILN_DTYPE_F16, {type}, 2, {rows, 5}, {stride, 1}};
    return kiln_needs_strided(&tensor);
  };
  EXPECT_FALSE(needsStrided(KILN_DEVICE_CUDA, 16, 3, 8));
  EXPECT_FALSE(needsStrided(KILN_DEVICE_CUDA, 16, 3, 0));
  EXPECT_FALSE(needsStrided(KILN_DEVICE_CUDA, 16, 1, 5));
  EXPECT_FALSE(needsStrided(KILN_DEVICE_CUDA, 18, 0, 5));
  EXPECT_FALSE(needsStrided(KILN_DEVICE_CPU, 18, 3, -5));
  EXPECT_TRUE(needsStrided(KILN_DEVICE_CUDA, 18, 3, 8));
  for (const int64_t stride : {int64_t{12}, int64_t{-8}, int64_t{1} << 39})
    EXPECT_TRUE(needsStrided(KILN_DEVICE_CUDA, 16, 3, stride)) << stride;
}

TEST_F(Attention, CountsPast31BitsAreRefused) {
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  Inputs longQueries(1, 1), longKeys(1, 1), largeGroup(1, 1), manyHeads(1, 1);
  const auto expect = [&](Inputs &inputs, const char *message) {
    inputs.arguments.lse = nullptr;
    EXPECT_THAT([&] { inputs.run(plan()); }, refuses(message));
  };
  longQueries.q.shape[1] = longQueries.out.shape[1] = kLargest;
  expect(longQueries, "q: 2147483647 queries are too many");
  longKeys.k.shape[1] = longKeys.v.shape[1] = kLargest;
  expect(longKeys, "k: 2147483647 keys are too many");
  for (kiln_tensor *tensor : {&largeGroup.q, &largeGroup.out})
    tensor->shape[1] = tensor->shape[2] = 1 << 16;
  expect(largeGroup, "q: 65536 queries are too many");
  for (kiln_tensor *tensor : {&manyHeads.q, &manyHeads.k, &manyHeads.v, &manyHeads.out})
    tensor->shape[0] = tensor->shape[2] = 1 << 16;
  manyHeads.out.strides[0] = 1 << 16;
  manyHeads.out.data = std::bit_cast<void *>(intptr_t{4096}); // Far from the inputs.
  expect(manyHeads, "q: batch * heads * blocks");
}

TEST_F(Attention, StructsMayComeFromALaterHeader) {
  struct {
    kiln_plan_options known;
    int64_t novelty;
  } later{options, 0};
  kiln_plan *made = nullptr;
  const auto create = [&] { check(kiln_plan_create(&later.known, &made)); };
  EXPECT_THAT(create, refuses("options: struct_size must be"));

  later.known.struct_size = sizeof later;
  create();
  kiln_plan_destroy(made);
  later.novelty = 128;
  EXPECT_THAT(create, refuses("options: a field is set that Kiln"));
  EXPECT_EQ(made, nullptr);
}

TEST_F(Attention, StructsMayComeFromTheFirstHeader) {
  options.struct_size = offsetof(kiln_plan_options, precision);
  options.precision = KILN_DTYPE_F32; // It lies past the end of such a struct.
  kiln_plan *made = nullptr;
  check(kiln_plan_create(&options, &made));

  Inputs in(1, 3);
  in.arguments.struct_size = offsetof(kiln_plan_arguments, narrowed);
  const kiln_narrowed stray{};
  in.arguments.narrowed = &stray;
  EXPECT_EQ(kiln_plan_run(made, &in.arguments, nullptr), KILN_OK);
  EXPECT_THAT(in.out.elements, areNear(2));
  kiln_plan_destroy(made);
}

TEST_F(Attention, EachThreadHasItsOwnLastError) {
  kiln_plan *made = nullptr;
  EXPECT_EQ(kiln_plan_create(nullptr, &made), KILN_ERROR_ARGUMENT);
  std::jthread([] {
    EXPECT_EQ(kiln_plan_run(nullptr, nullptr, nullptr), KILN_ERROR_ARGUMENT);
    EXPECT_STREQ(kiln_last_error(), "plan: must not be null");
  }).join();
  EXPECT_STREQ(kiln_last_error(), "options: must not be null");
}

} // namespace
} // namespace kiln::test
