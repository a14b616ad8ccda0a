// Users' kernels on the CPU, through the real compiler.
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "tests/runtime/Fixture.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;

constexpr const char *kAffine = R"(
@kernel
def affine(x: View[f32, 2], y: View[f32, 2], gain: f32, shift: i32, EXTRA: const = 0.0):
    for row in tickets(x.shape[0]):
        store(y[row, :], 0, load(x[row, :], 0, 16) * gain + shift.to(f32) + EXTRA)
)";

struct Kernels : Fixture {
  Kernel load(const char *constants = nullptr, const char *name = nullptr) const {
    return {{.path = source.c_str(), .constants = constants}, kCpu, name};
  }

  std::array<float, 6> apply(const Kernel &kernel) {
    kernel.launch({argument(x), argument(y), argument(2), argument(10)});
    return output;
  }

  fs::path source = writeSource("my affine.tile", kAffine);
  std::array<float, 6> input{1, 2, 3, 4, 5, 6};
  std::array<float, 6> output{};
  kiln_tensor x = denseTensor(input.data(), KILN_DTYPE_F32, kCpu, {2, 3});
  kiln_tensor y = denseTensor(output.data(), KILN_DTYPE_F32, kCpu, {2, 3});
};

TEST_F(Kernels, ListTheirParameters) {
  const Kernel kernel = load();
  EXPECT_STREQ(kiln_kernel_name(kernel.get()), "affine");
  ASSERT_EQ(kiln_kernel_parameter_count(kernel.get()), 4U);
  const auto parameter = [&](size_t index) { return *kiln_kernel_parameter(kernel.get(), index); };
  using testing::FieldsAre, testing::StrEq;
  EXPECT_THAT(parameter(0), FieldsAre(StrEq("x"), KILN_DTYPE_F32, 2, false));
  EXPECT_THAT(parameter(1), FieldsAre(StrEq("y"), KILN_DTYPE_F32, 2, true));
  EXPECT_THAT(parameter(3), FieldsAre(StrEq("shift"), KILN_DTYPE_I32, 0, false));
  EXPECT_EQ(kiln_kernel_parameter(kernel.get(), 4), nullptr);
}

TEST_F(Kernels, VariantsRunSideBySide) {
  const Kernel plain = load();
  const Kernel raised = load(R"({"EXTRA": 100.0})");
  EXPECT_THAT(apply(raised), ElementsAre(112, 114, 116, 118, 120, 122));
  EXPECT_THAT(apply(plain), ElementsAre(12, 14, 16, 18, 20, 22));
}

TEST_F(Kernels, TakeAnyOuterStride) {
  x.data = &input[3];
  x.strides[0] = -3;
  EXPECT_THAT(apply(load()), ElementsAre(18, 20, 22, 12, 14, 16));
  x.shape[1] = y.shape[1] = 1;
  x.strides[1] = 999;
  output = {};
  EXPECT_THAT(apply(load()), ElementsAre(18, 0, 0, 12, 0, 0));
}

TEST_F(Kernels, RefuseToWriteWhatTheyRead) {
  const Kernel kernel = load();
  for (const int start : {0, 2}) {
    x = denseTensor(input.data(), KILN_DTYPE_F32, kCpu, {1, 3});
    y = denseTensor(&input[start], KILN_DTYPE_F32, kCpu, {1, 3});
    EXPECT_THAT([&] { apply(kernel); },
                refuses("y: the kernel writes it, so it must not overlap x"));
  }
  x = {input.data(), KILN_DTYPE_F32, kCpu, 2, {3, 1}, {2, 1}};
  y = {&input[1], KILN_DTYPE_F32, kCpu, 2, {3, 1}, {2, 1}};
  apply(kernel);
  EXPECT_THAT(input, ElementsAre(1, 12, 3, 16, 5, 20));
}

TEST_F(Kernels, MayWriteAViewOfWhichTheyTakeOnlyTheShape) {
  source = writeSource("count.tile", R"(
@kernel
def count(like: View[f32, 2], y: View[f32, 2]):
    for row in tickets(like.shape[0]):
        store(y[row, 0], 1.0 + row.to(f32))
)");
  load().launch({argument(y), argument(y)});
  EXPECT_THAT(output, ElementsAre(1, 0, 0, 2, 0, 0));
}

TEST_F(Kernels, TakeScalarsOfEveryType) {
  source = writeSource("scalars.tile", R"(
@kernel
def scalars(y: View[f32, 1], a: bool, b: i32, c: bool, d: i64, e: f32):
    for _ in tickets(1):
        store(y[0], where(a, 1.0, 2.0))
        store(y[1], b.to(f32))
        store(y[2], where(c, 1.0, 2.0))
        store(y[3], d.to(f32))
        store(y[4], e)
)");
  y = denseTensor(output.data(), KILN_DTYPE_F32, kCpu, {5});
  load().launch({argument(y), argument(true), argument(-300), argument(false),
                 argument(int64_t{1} << 40), argument(0.1)});
  EXPECT_THAT(output, ElementsAre(1, -300, 2, 0x1p40, 0.1F, 0));
}

TEST_F(Kernels, RunWithNoCacheOrADamagedOne) {
  const Kernel kernel = load();
  writeFile(fs::path(kiln_image_path(kernel.image())) / "kernel.so", "");
  EXPECT_EQ(apply(kernel)[0], 12);
  set("KILN_CACHE_DIR", source / "cache");
  set("KILN_LOG", "off");
  EXPECT_EQ(apply(load(R"({"EXTRA": 1.0})"))[0], 13);
}

TEST_F(Kernels, RunInTheChildOfAFork) {
  const Kernel kernel = load();
  apply(kernel);
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    output = {};
    _exit(apply(kernel)[5] == 22 && apply(load(R"({"EXTRA": 1.0})"))[5] == 23 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(Kernels, AreChosenByName) {
  source = writeSource("two.tile", std::string(kAffine) + R"(
@kernel
def clear(y: View[f32, 1]):
    for i in tickets(y.shape[0]):
        store(y[i], 0.0)
)");
  EXPECT_STREQ(kiln_kernel_name(load(nullptr, "clear").get()), "clear");
  const std::string expected = "name: expected one of the file's kernels (affine, clear), got ";
  EXPECT_THAT([&] { load(); }, refuses(expected + "none"));
  EXPECT_THAT([&] { load(nullptr, "fine"); }, refuses(expected + "'fine'"));
}

TEST_F(Kernels, ABadTensorIsNamed) {
  const Kernel kernel = load();
  const auto expectRefusal = [&](auto &field, auto value, const char *message) {
    test::expectRefusal([&] { apply(kernel); }, field, value, message);
  };
  expectRefusal(y.dtype, KILN_DTYPE_F16, "y: expected dtype f32, got f16");
  expectRefusal(y.dtype, static_cast<kiln_dtype>(15),
                "y: expected dtype f32, got the unknown dtype 15");
  expectRefusal(y.rank, 99, "y: expected rank 2, got 99");
  expectRefusal(x.device.type, KILN_DEVICE_CUDA, "x: expected device cpu, got cuda:0");
  expectRefusal(x.shape[0], -1, "x: each extent must be");
  expectRefusal(x.shape[0], int64_t{1} << 31, "x: each extent must be");
  expectRefusal(x.strides[1], 2, "x: the last stride must be 1, but is 2");
  expectRefusal(x.data, nullptr, "x: its data is null");
  expectRefusal(x.data, static_cast<char *>(x.data) + 1, "x: its data must be aligned to 4");
  EXPECT_THAT(output, testing::Each(0));
}

TEST_F(Kernels, ABadArgumentIsNamed) {
  const Kernel kernel = load();
  const auto expectRefusal = [&](std::initializer_list<kiln_argument> arguments,
                                 const char *message) {
    EXPECT_THAT([&] { kernel.launch(arguments); }, refuses(message));
  };
  const kiln_argument in = argument(x), out = argument(y), one = argument(1);
  expectRefusal({in, out}, "affine takes 4 arguments (x, y, gain, shift), got 2");
  expectRefusal({in, one, one, one}, "y: expected a tensor, got a number");
  expectRefusal({in, {}, one, one}, "y: expected a tensor, got null");
  expectRefusal({in, out, out, one}, "gain: expected a number");
  expectRefusal({in, out, one, argument(1.5)}, "shift: expected an integer");
  expectRefusal({in, out, one, argument(int64_t{1} << 31)}, "shift: 2147483648 does not fit i32");
  EXPECT_THAT(([&] { kernel.launch({in, out, one, one}, {.stream = this}); }), refuses("stream: "));
}

TEST_F(Kernels, ABadSourceIsNamed) {
  EXPECT_THAT([&] { load("{"); }, refuses("constants: "));
  EXPECT_THAT([&] { load("[]"); }, refuses("constants: expected a JSON object"));
  EXPECT_THAT([&] { load(R"({"EXTRAS": 1})"); }, fails(KILN_ERROR_SOURCE, HasSubstr("EXTRAS")));
  EXPECT_THAT([&] { compile({.path = source.c_str()}, "sm_90"); },
              refuses("target: expected one of cpu, "));
  EXPECT_THAT([&] { compile({}, "cpu"); }, refuses("path: must not be null"));

  writeSource("my affine.tile", "@kernel\ndef broken(x: View[f32, 1]):\n    store(x[0], typo)\n");
  EXPECT_THAT([&] { load(); },
              fails(KILN_ERROR_SOURCE, AllOf(HasSubstr("my affine.tile:4:17"), HasSubstr("^"))));
  fs::remove(source);
  EXPECT_THAT([&] { load(); }, fails(KILN_ERROR_FILE, HasSubstr("my affine.tile: No such file")));
}

} // namespace
} // namespace kiln::test
