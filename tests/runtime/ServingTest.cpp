// What an engine relies on: workspaces, threads, frozen planning, logging and bundles.
#include <thread>

#include <nlohmann/json.hpp>

#include "tests/runtime/AttentionFixture.h"

namespace kiln::test {
namespace {

constexpr int kKeys = 3000;
constexpr float kMean = (kKeys + 1) / 2.0F;

struct Serving : AttentionFixture {
  Serving() { options.splits = KILN_SPLITS_INVARIANT; }

  static float decode(const Plan &plan, std::vector<char> &workspace) {
    const Inputs inputs(1, kKeys);
    plan.run(inputs.arguments,
             {.workspace = workspace.data(), .workspace_bytes = workspace.size()});
    return inputs.out.elements[0];
  }

  /// Makes the library's kernels differ from any that this process has in memory.
  void useFreshKernels() const {
    folder.write("merge.schedules.json", "[]");
    folder.write("merge.tile", "# " + cache.string() + R"(
@kernel
def merge(out: View[f32, 1], T: const = f32):
    for ticket in tickets(1):
        store(out[0], 1.0)
)");
    set("KILN_KERNEL_DIR", cache.parent_path());
  }

  static void planMerge() { MergePlan({.dtype = KILN_DTYPE_F32}); }
};

TEST_F(Serving, AWorkspaceOneByteShortIsRefusedWithItsSize) {
  const Plan decoder = plan();
  std::vector<char> workspace(decoder.workspaceBytes(1, 1, 1));
  EXPECT_NEAR(decode(decoder, workspace), kMean, 0.01);
  const std::string need = std::to_string(workspace.size());
  workspace.pop_back();
  EXPECT_THAT([&] { decode(decoder, workspace); },
              fails(KILN_ERROR_ARGUMENT, AllOf(StartsWith("workspace: expected at least " + need),
                                               HasSubstr("kiln_plan_workspace_bytes_for"))));
}

TEST_F(Serving, TheLargestBatchIsTheWorstCase) {
  for (const kiln_splits splits : {KILN_SPLITS_BALANCED, KILN_SPLITS_INVARIANT}) {
    options.splits = splits;
    const Plan decoder = plan();
    for (const int64_t batch : {0, 1, 7, 64})
      for (const int64_t queries : {0, 1, 64, 999})
        for (const int64_t heads : {1, 5, 128})
          EXPECT_LE(decoder.workspaceBytes(batch, queries, heads),
                    decoder.workspaceBytes(64, 999, 128));
    constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
    EXPECT_GT(decoder.workspaceBytes(kMost, kMost, kMost), size_t{1} << 60);
  }
}

TEST_F(Serving, AWorkspaceMayHoldAnything) {
  const Plan invariant = plan();
  options.splits = KILN_SPLITS_BALANCED;
  const Plan balanced = plan();
  std::vector<char> workspace(
      std::max(invariant.workspaceBytes(1, 1, 1), balanced.workspaceBytes(1, 1, 1)), -1);
  const float first = decode(invariant, workspace);
  EXPECT_NEAR(decode(balanced, workspace), kMean, 0.01);
  EXPECT_EQ(decode(invariant, workspace), first);
}

TEST_F(Serving, ThreadsShareAPlan) {
  const Plan decoder = plan();
  std::array<std::jthread, 8> threads;
  for (std::jthread &thread : threads) {
    thread = std::jthread([&] {
      std::vector<char> workspace(decoder.workspaceBytes(1, 1, 1));
      for (int run = 0; run < 20; ++run)
        EXPECT_NEAR(decode(decoder, workspace), kMean, 0.01);
    });
  }
}

TEST_F(Serving, AFrozenThreadTakesOnlyWhatIsLoaded) {
  useFreshKernels();
  EXPECT_FALSE(kiln_freeze_planning(true));
  EXPECT_THAT(planMerge, fails(KILN_ERROR_COLD, HasSubstr("make the same call once beforehand")));
  std::jthread(planMerge).join();
  EXPECT_NO_THROW(planMerge());
  EXPECT_TRUE(kiln_freeze_planning(false));
}

TEST_F(Serving, CompilesAreLoggedAndCounted) {
  useFreshKernels();
  set("KILN_LOG", "info");
  std::vector<std::string> lines;
  kiln_set_logger(
      [](kiln_log_level level, const char *message, void *user) {
        EXPECT_EQ(level, KILN_LOG_INFO);
        static_cast<std::vector<std::string> *>(user)->emplace_back(message);
      },
      &lines);
  const uint64_t count = kiln_compile_count();
  const double milliseconds = kiln_compile_milliseconds();
  testing::internal::CaptureStderr();
  planMerge();
  kiln_set_logger(nullptr, nullptr);
  planMerge();

  EXPECT_THAT(lines, ElementsAre(HasSubstr(": compiled, ")));
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              AllOf(HasSubstr(": memory, "), testing::Not(HasSubstr("compiled"))));
  EXPECT_EQ(kiln_compile_count(), count + 1);
  EXPECT_GT(kiln_compile_milliseconds(), milliseconds);
}

TEST_F(Serving, ABundleNeverFallsBackOnTheCompiler) {
  const fs::path bundle = folder / "bundle";
  set("KILN_BUNDLE", bundle);
  EXPECT_THAT(planMerge, fails(KILN_ERROR_COLD, StartsWith("KILN_BUNDLE: there is no folder")));

  const auto list = nlohmann::json::parse(variants(kiln_merge_options{.dtype = KILN_DTYPE_F32}));
  const auto add = [&] { return addToBundle(bundle.c_str(), list[0].dump().c_str(), "cpu"); };
  fs::resize_file(fs::path(kiln_image_path(add().get())) / "kernel.so", 100);
  EXPECT_THAT(planMerge, fails(KILN_ERROR_COLD, HasSubstr("has no intact merge for cpu")));
  add();
  EXPECT_NO_THROW(planMerge());
}

} // namespace
} // namespace kiln::test
