// What attention asks of the CUDA driver. The kernel is a stand-in that takes only `status`.
#include <bit>
#include <cstdlib>
#include <cstring>

#include "tests/cache/Samples.h"
#include "tests/runtime/Fixture.h"
#include "tests/runtime/RecordingCuda.h"

namespace kiln::test {
namespace {

using testing::Contains;
using testing::ElementsAre;

constexpr int kKeyLengthsWord = 3, kOverlapOffset = 24;

/// No launch is real, so nothing need lie at these addresses.
void *page(intptr_t index) { return std::bit_cast<void *>(index * 4096); }

struct CudaAttention : Fixture {
  CudaAttention() { useKernel("status"); }

  void useKernel(const char *parameter) const {
    Image image = sampleImage();
    image.kernels = {{.name = "attention_forward",
                      .parameters = {{.name = parameter, .dtype = "i32", .rank = 1}},
                      .argumentBytes = kOverlapOffset + 4,
                      .overlapOffset = kOverlapOffset}};
    useAnswer(serialize(image), std::string("# ") + parameter);
  }

  /// Runs a plan and drops it. Returns the status words, and records the run alone.
  int32_t *runOnce() const {
    const Plan plan(options);
    recording() = {.block = std::vector<char>(sizeof(void *))};
    plan.run({.q = &tokens, .k = &tokens, .v = &tokens, .out = &out, .seqused_k = &lengths});
    int32_t *words = nullptr;
    std::memcpy(static_cast<void *>(&words), recording().block.data(), sizeof(void *));
    return words;
  }

  kiln_plan_options options{
      .device = kGpu, .dtype = KILN_DTYPE_F16, .head_dim = 64, .has_seqused_k = true};
  const kiln_tensor tokens = denseTensor(page(1), options.dtype, kGpu, {4, 1, 1, 64});
  const kiln_tensor out = denseTensor(page(2), options.dtype, kGpu, {4, 1, 1, 64});
  const kiln_tensor lengths = denseTensor(page(3), KILN_DTYPE_I32, kGpu, {4});
};

TEST_F(CudaAttention, BadMetadataIsToldOnceAndWithNoWait) {
  int32_t *words = runOnce();
  EXPECT_EQ(kiln_device_check(kGpu), KILN_OK);
  words[kKeyLengthsWord] = 4;
  EXPECT_EQ(kiln_device_check({KILN_DEVICE_CUDA, 0}), KILN_OK);
  EXPECT_THAT([] { check(kiln_device_check(kGpu)); },
              fails(KILN_ERROR_ARGUMENT, "seqused_k: the entry for sequence 3 is out of range"));
  EXPECT_EQ(kiln_device_check(kGpu), KILN_OK);
  EXPECT_THAT(recording().calls, ElementsAre(StartsWith("launch")));
}

TEST_F(CudaAttention, PlansShareTheirStatusWords) {
  const int32_t *words = runOnce();
  options.causal = true;
  EXPECT_EQ(runOnce(), words);

  options.has_seqused_q = true;
  const Plan other(options);
  EXPECT_THAT(recording().calls, Contains("allocate on the host with 3 on 1").Times(1));
}

TEST_F(CudaAttention, TheStatusWordsOutliveAReset) {
  int32_t *before = runOnce();
  before[kKeyLengthsWord] = 9;
  destroyContext(kGpu.index + 1);
  EXPECT_EQ(kiln_device_check(kGpu), KILN_OK);
  int32_t *after = runOnce();
  EXPECT_NE(after, before);
  std::free(before); // As a real reset would have.
  after[kKeyLengthsWord] = 4;
  EXPECT_THAT([] { check(kiln_device_check(kGpu)); },
              refuses("seqused_k: the entry for sequence 3"));
}

TEST_F(CudaAttention, ASplitRunOnlyLaunchesOnItsStream) {
  options.splits = KILN_SPLITS_BALANCED;
  const Plan plan(options);
  kiln_tensor keys = denseTensor(page(5), options.dtype, kGpu, {4, 4096, 1, 64});
  const auto run = [&] {
    plan.run({.q = &tokens, .k = &keys, .v = &keys, .out = &out, .seqused_k = &lengths},
             {.stream = std::bit_cast<void *>(intptr_t{7}),
              .workspace = page(4),
              .workspace_bytes = plan.workspaceBytes(4, 4, 1)});
  };
  recording() = {.failing = "launch"};
  EXPECT_THAT(run, fails(KILN_ERROR_DEVICE, HasSubstr("cuLaunchKernel")));
  recording() = {};
  run();
  const auto launch = AllOf(StartsWith("launch"), testing::EndsWith("in stream 7 on 1"));
  EXPECT_THAT(recording().calls, ElementsAre(launch, launch, launch));

  recording() = {};
  keys.shape[1] = 1024; // Too few to be worth cutting.
  run();
  EXPECT_THAT(recording().calls, ElementsAre(launch));
}

TEST_F(CudaAttention, OnlyTheKernelsThatGiveGradientsOverlap) {
  options.has_seqused_k = false;
  const BackwardPlan plan(options);
  const auto at = [&](int index) {
    return denseTensor(page(index), options.dtype, kGpu, {4, 1, 1, 64});
  };
  const kiln_tensor lse = denseTensor(page(3), KILN_DTYPE_F32, kGpu, {4, 1, 1});
  const kiln_tensor incoming = at(4), ofQ = at(5), ofK = at(6), ofV = at(7);
  const kiln_plan_arguments forward{
      .q = &tokens, .k = &tokens, .v = &tokens, .out = &out, .lse = &lse};
  std::vector<char> workspace(plan.workspaceBytes(4, 1, 1));
  recording() = {.block = std::vector<char>(kOverlapOffset + 1)};
  plan.run(forward,
           {.out_gradient = &incoming, .q_gradient = &ofQ, .k_gradient = &ofK, .v_gradient = &ofV},
           {.workspace = workspace.data(), .workspace_bytes = workspace.size()});

  std::vector<int> overlaps;
  for (const std::vector<char> &block : recording().blocks)
    overlaps.push_back(block.back());
  // The rows and their totals, the keys and the queries, and the twins of those two.
  EXPECT_THAT(overlaps, ElementsAre(0, 0, 0, 1, 1, 1));
}

TEST_F(CudaAttention, APlanKeepsTheContextThatItWasMadeIn) {
  options.has_seqused_k = false;
  const Plan primary(options);
  pushContext(2 + kContextStep);
  const Plan own(options);
  popContext();

  recording() = {};
  for (const Plan *plan : {&own, &primary})
    plan->run({.q = &tokens, .k = &tokens, .v = &tokens, .out = &out});
  EXPECT_THAT(recording().calls,
              ElementsAre(testing::EndsWith("on 1 in context 1"), testing::EndsWith("on 1")));
  EXPECT_EQ(contextDepth(), 0);
}

TEST_F(CudaAttention, APlanThatCompilesInParallelTriesTheDriverInItsOwnContext) {
  options.splits = KILN_SPLITS_BALANCED;
  pushContext(2 + kContextStep);
  recording() = {};
  const Plan plan(options);
  popContext();
  EXPECT_THAT(recording().calls, testing::Not(Contains("encode on 1")));
}

TEST_F(CudaAttention, AnUnknownParameterIsNamed) {
  useKernel("visible.stride");
  EXPECT_THAT([&] { runOnce(); }, fails(KILN_ERROR_SOURCE, HasSubstr("visible.stride")));
}

} // namespace
} // namespace kiln::test
