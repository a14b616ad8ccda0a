// What the runtime asks of the CUDA driver, for the kernel of Samples.h.
#include <bit>
#include <cstring>

#include "runtime/Devices/CUDA/Driver.h"
#include "tests/cache/Samples.h"
#include "tests/runtime/Fixture.h"
#include "tests/runtime/RecordingCuda.h"

namespace kiln::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::EndsWith;
using testing::IsEmpty;

struct Cuda : Fixture {
  Cuda() {
    useAnswer(serialize(sampleImage()));
    recording() = {};
  }
  ~Cuda() override { EXPECT_EQ(contextDepth(), 0U); }

  v1::Kernel load(kiln_device device = kGpu) const { return {{.path = source.c_str()}, device}; }

  /// Records the launch alone.
  void launch() { launch(load()); }

  void launch(const v1::Kernel &kernel) {
    recording().calls.clear();
    recording().maps.clear();
    recording().block.resize(384);
    kernel.launch({argument(from), argument(to), argument(-5)}, options);
  }

  template <typename T>
  static T inBlock(int offset) {
    T value;
    std::memcpy(static_cast<void *>(&value), &recording().block[offset], sizeof value);
    return value;
  }

  fs::path source = writeSource("copy.tile", "");
  alignas(16) uint32_t workspace = 0xFFFFFFFF;
  kiln_launch_options options{
      .stream = std::bit_cast<void *>(intptr_t{7}), .workspace = &workspace, .workspace_bytes = 4};
  kiln_tensor from{
      std::bit_cast<void *>(intptr_t{4096}), KILN_DTYPE_BF16, kGpu, 3, {2, 300, 60}, {0, 72, 1}};
  kiln_tensor to{std::bit_cast<void *>(intptr_t{1 << 20}),
                 KILN_DTYPE_BF16,
                 kGpu,
                 3,
                 {1, 300, 61},
                 {-3, 64, 1}};
};

TEST_F(Cuda, LoadsAModuleOnceOnEachDevice) {
  load();
  load();
  load({KILN_DEVICE_CUDA, 0});
  EXPECT_THAT(recording().calls, Contains("load \177ELF on 1").Times(1));
  EXPECT_THAT(recording().calls, Contains("load \177ELF on 0").Times(1));
  EXPECT_THAT(recording().calls, Contains("set 8 to 200000 on 1"));
}

TEST_F(Cuda, LoadsPtxIfThereIsNoCubin) {
  Image image = sampleImage();
  image.loadable = "kernel.ptx";
  useAnswer(serialize(image));
  load();
  EXPECT_THAT(recording().calls, Contains("load .version 8.0\n on 1"));
}

TEST_F(Cuda, ADriverThatRefusesTheCubinGetsThePtx) {
  for (const std::string step : {"load", "bring in"}) { // A lazy one objects late.
    useAnswer(serialize(sampleImage()), "# " + step);
    recording() = {.failing = step + " \177ELF"};
    testing::internal::CaptureStderr();
    const v1::Kernel kernel = load();
    EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("it refused the cubin"));
    EXPECT_THAT(recording().calls, Contains("bring in .version 8.0\n on 1"));
    launch(kernel);
    EXPECT_THAT(recording().calls, Contains(StartsWith("launch")));
  }
}

TEST_F(Cuda, ACubinServesItsGenerationButForTegra) {
  const auto loadedOn = [&](int capability, bool isIntegrated) {
    useAnswer(serialize(sampleImage()), "# " + std::to_string(capability));
    recording() = {.capability = capability, .isIntegrated = isIntegrated};
    load();
    return recording().calls;
  };
  EXPECT_THAT(loadedOn(86, false), Contains("load \177ELF on 1"));
  EXPECT_THAT(loadedOn(87, true), Contains("load .version 8.0\n on 1"));
  EXPECT_THAT(loadedOn(103, false), Contains("load .version 8.0\n on 1"));
}

TEST_F(Cuda, ADriverThatWantsGrowingStridesGetsCodeWithNoTma) {
  constexpr kiln_device kUnused{KILN_DEVICE_CUDA, 3}; // A device's consent is remembered.
  recording().wantsGrowingStrides = true;
  EXPECT_STREQ(kiln_image_target(load(kUnused).image()), "sm_89");
  set("KILN_TARGET", "sm_90a");
  EXPECT_THAT([&] { load(kUnused); }, fails(KILN_ERROR_DEVICE, HasSubstr("overlapping strides")));
}

TEST_F(Cuda, DescribingTheDevicesMakesNoContext) {
  info();
  defaultDevice();
  EXPECT_THAT(recording().calls, IsEmpty());
}

TEST_F(Cuda, ALaunchIsInItsStreamsContext) {
  constexpr intptr_t kOther = 2 + kContextStep;
  options.stream = std::bit_cast<void *>(kOther * kStreamStep + 7);
  launch();
  EXPECT_THAT(recording().calls,
              AllOf(testing::SizeIs(4), testing::Each(EndsWith("on 1 in context 1"))));
  options.stream = std::bit_cast<void *>(intptr_t{kStreamStep + 7});
  EXPECT_THAT([&] { launch(); }, refuses("stream: expected one of cuda:1, got one of cuda:0"));
}

TEST_F(Cuda, TheDefaultStreamIsThatOfTheThreadsContext) {
  options.stream = nullptr;
  const v1::Kernel kernel = load();
  pushContext(2 + kFirstGreenContext);
  launch(kernel);
  popContext();
  EXPECT_THAT(recording().calls.back(), EndsWith("in stream 0 on 1 in context 8"));
  pushContext(1); // Another device's.
  launch(kernel);
  popContext();
  EXPECT_THAT(recording().calls.back(), EndsWith("in stream 0 on 1"));
}

TEST_F(Cuda, AKernelOutlivesTheContextThatItWasLoadedIn) {
  options.stream = nullptr;
  for (const intptr_t context : {2 + 3 * kContextStep, 2 + kContextStep + kFirstGreenContext}) {
    pushContext(context);
    const v1::Kernel kernel = load();
    popContext();
    launch(kernel);
    EXPECT_THAT(recording().calls.back(),
                EndsWith(context < kFirstGreenContext ? "on 1 in context 3" : "on 1"));
    destroyContext(context);
    launch(kernel);
    EXPECT_THAT(recording().calls.back(), EndsWith("on 1"));
    makeContext(context); // Another, with the same handle.
    launch(kernel);
    EXPECT_THAT(recording().calls.back(), EndsWith("on 1"));
  }
}

TEST_F(Cuda, AKernelOutlivesAReset) {
  options.stream = nullptr;
  from.shape[0] = 0;
  const v1::Kernel kernel = load();
  launch(kernel);
  const void *blanks = recording().maps.at(0).data;
  pushContext(2);
  destroyContext(2);
  launch(kernel);
  popContext();
  EXPECT_THAT(recording().calls.back(), StartsWith("launch"));
  EXPECT_NE(recording().maps.at(0).data, blanks);
}

TEST_F(Cuda, ALaunchOnlyEnqueuesOnTheCallersStream) {
  launch();
  EXPECT_THAT(recording().calls, ElementsAre("encode on 1", "encode on 1", "fill in stream 7 on 1",
                                             "launch 131 x 384 with 200000 in stream 7 on 1"));
  EXPECT_EQ(workspace, 0U);
}

TEST_F(Cuda, OnlyAKernelThatWaitsByItselfStartsEarly) {
  Image image = sampleImage();
  image.kernels[0].startsEarly = true;
  useAnswer(serialize(image), "# early");
  launch();
  EXPECT_THAT(recording().calls, Contains("launch 131 x 384 with 200000 early in stream 7 on 1"));
}

TEST_F(Cuda, FillsTheArgumentBlock) {
  launch();
  using View = std::array<int64_t, 7>;
  EXPECT_THAT(inBlock<View>(0), ElementsAre(4096, 2, 300, 60, 0, 72, 1));
  EXPECT_THAT(inBlock<View>(56), ElementsAre(1 << 20, 1, 300, 61, 0, 64, 1));
  EXPECT_EQ(inBlock<int32_t>(112), -5);
  EXPECT_EQ(inBlock<void *>(120), &workspace);
  EXPECT_EQ(inBlock<char>(255), 0);
  EXPECT_EQ(inBlock<char>(256), 1);
}

TEST_F(Cuda, TensorMapsCountAxesFromTheInnermost) {
  launch();
  const RecordedMap &map = recording().maps.at(0);
  EXPECT_EQ(map.dtype, cuda::kMapBF16);
  EXPECT_EQ(map.data, from.data);
  EXPECT_THAT(map.extents, ElementsAre(60, 300, 2));
  EXPECT_THAT(map.strides, ElementsAre(144, 0));
  EXPECT_THAT(map.box, ElementsAre(64, 128, 1));
  EXPECT_EQ(map.swizzle, cuda::kSwizzle128);
  EXPECT_EQ(recording().maps.at(1).swizzle, cuda::kSwizzle64);
}

TEST_F(Cuda, AnEmptyViewLoadsZerosAndStoresElsewhere) {
  from = to = {nullptr, KILN_DTYPE_BF16, kGpu, 3, {2, 0, 3}, {1, 1, 1}};
  launch();
  const RecordedMap &loaded = recording().maps.at(0);
  const RecordedMap &stored = recording().maps.at(1);
  EXPECT_THAT(loaded.extents, ElementsAre(8, 1, 1));
  EXPECT_THAT(stored.extents, ElementsAre(8, 1, 1));
  std::memset(stored.data, 1, 16);
  EXPECT_EQ(std::string(static_cast<char *>(loaded.data), 16), std::string(16, 0));
}

TEST_F(Cuda, RefusesWhatTmaCannotDescribe) {
  const auto expectRefusal = [&](auto &field, auto value, const char *message) {
    test::expectRefusal([&] { launch(); }, field, value, message);
    EXPECT_THAT(recording().calls, testing::Each("encode on 1"));
  };
  expectRefusal(from.data, std::bit_cast<void *>(intptr_t{4098}),
                "from: its data must be aligned to 16 bytes");
  for (const int64_t stride : {int64_t{68}, int64_t{-72}, int64_t{1} << 39})
    expectRefusal(from.strides[1], stride, "from: each outer stride");
  expectRefusal(to.device.index, 0, "to: expected device cuda:1, got cuda:0");
  expectRefusal(options.workspace_bytes, 3, "workspace: expected at least 4 bytes, got 3");
  expectRefusal(options.workspace, nullptr, "workspace: expected at least 4 bytes, got 0");
  expectRefusal(options.workspace, &workspace + 1, "workspace: must be aligned");
}

TEST_F(Cuda, AlignmentIsCheckedWithNoTensorMapToo) {
  Image image = sampleImage();
  image.kernels[0].tensorMaps.clear();
  image.kernels[0].parameters[0].alignment = 1;
  image.kernels[0].parameters[0].strided = true;
  useAnswer(serialize(image));
  from.strides[1] = 1;
  from.strides[2] = -301;
  launch();
  EXPECT_THAT((inBlock<std::array<int64_t, 3>>(32)), ElementsAre(0, 1, -301));
  to.strides[1] = 61;
  EXPECT_THAT([&] { launch(); }, refuses("to: each outer stride must be a multiple of 16 bytes"));
}

TEST_F(Cuda, ReportsTheDriversFailuresAndGoesOn) {
  recording().failing = "load";
  EXPECT_THAT([&] { load(); }, fails(KILN_ERROR_DEVICE, HasSubstr("driver is for CUDA 12.4")));
  recording().failing = "launch";
  EXPECT_THAT([&] { launch(); },
              fails(KILN_ERROR_DEVICE, "cuLaunchKernelEx: refused (CUDA_ERROR_TEST)"));
  recording().failing = "";
  EXPECT_NO_THROW(launch());
}

TEST_F(Cuda, RefusesOtherDevicesByName) {
  EXPECT_THAT(([&] { load({KILN_DEVICE_CUDA, 2}); }),
              fails(KILN_ERROR_DEVICE, HasSubstr("cuda:2 is Older GPU, compute capability 7.0")));
  EXPECT_THAT(([&] { load({KILN_DEVICE_CUDA, 4}); }),
              fails(KILN_ERROR_DEVICE, HasSubstr("no cuda:4")));
  EXPECT_THAT(recording().calls, IsEmpty());
}

TEST_F(Cuda, IsTheDefaultUnlessTheTargetSaysOtherwise) {
  EXPECT_EQ(defaultDevice().type, KILN_DEVICE_CUDA);
  set("KILN_TARGET", "cpu");
  EXPECT_EQ(defaultDevice().type, KILN_DEVICE_CPU);
  EXPECT_STREQ(kiln_image_target(load().image()), "sm_90a");
}

} // namespace
} // namespace kiln::test
