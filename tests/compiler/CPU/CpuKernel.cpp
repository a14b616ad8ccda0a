#include "tests/compiler/CPU/CpuKernel.h"

#include <cstring>
#include <dlfcn.h>
#include <random>
#include <thread>

#include "cache/Files.h"
#include "compiler/Driver/Compile.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"

namespace kiln::test {
namespace {

using Entry = void (*)(const void *arguments, void *scratch);

struct alignas(64) Line {
  std::array<uint8_t, 64> bytes;
  bool operator==(const Line &) const = default;
};

/// Scratch memory starts out as NaN, and the line after it must stay so.
void runOnDirtyScratch(Entry entry, const void *arguments, int64_t scratchBytes) {
  Line dirty{};
  dirty.bytes.fill(0xff);
  std::vector<Line> scratch(scratchBytes / sizeof(Line) + 1, dirty);
  entry(arguments, scratch.data());
  EXPECT_EQ(scratch.back(), dirty);
}

template <typename T>
char *put(char *place, const T &value) {
  std::memcpy(place, static_cast<const void *>(&value), sizeof value);
  return place + sizeof value;
}

char *put(char *place, const View &view) {
  place = put(place, view.data);
  for (int64_t extent : view.extents)
    place = put(place, extent);
  for (auto axis = view.extents.begin(); axis != view.extents.end(); ++axis)
    place = put(place, std::reduce(axis + 1, view.extents.end(), int64_t{1}, std::multiplies()));
  return place;
}

} // namespace

Array<float> wholeNumbers(int64_t rows, int64_t columns) {
  std::minstd_rand random(rows * 1000 + columns);
  Array<float> array({rows, columns}, 0);
  for (float &value : array.values)
    value = static_cast<float>(random() % 17) - 8;
  return array;
}

void CpuKernel::SetUp() {
  std::string_view processor = GetParam();
  if ((processor == "x86-64-v3" && !__builtin_cpu_supports("x86-64-v3")) ||
      (processor == "x86-64-v4" && !__builtin_cpu_supports("x86-64-v4")))
    GTEST_SKIP() << "this host cannot run code for " << processor;
}

void CpuKernel::run(const std::string &source, const std::vector<Argument> &arguments,
                    const nlohmann::json &constants, int threads) {
  Request request{.module = "test",
                  .sources = {{"test", {"test.tile", source}}},
                  .constants = constants,
                  .target = "cpu"};
  const Outcome outcome = compile(request, {.processor = GetParam()});
  const std::optional<Image> &image = outcome.image;
  ASSERT_TRUE(image) << outcome.diagnostics;
  const Kernel &kernel = image->kernels.at(0);

  llvm::SmallString<128> path;
  ASSERT_FALSE(llvm::sys::fs::createTemporaryFile("kernel", "so", path));
  llvm::FileRemover remover(path);
  writeFile(path.c_str(), image->files.at(image->loadable));
  std::unique_ptr<void, int (*)(void *)> library(dlopen(path.c_str(), RTLD_NOW), dlclose);
  ASSERT_TRUE(library) << dlerror();
  auto entry = reinterpret_cast<Entry>(dlsym(library.get(), kernel.name.c_str()));

  std::vector<Line> lines(kernel.argumentBytes / sizeof(Line) + 1);
  auto *block = reinterpret_cast<char *>(lines.data());
  for (auto [parameter, argument] : llvm::zip_equal(kernel.parameters, arguments))
    std::visit([&](const auto &value) { put(block + parameter.offset, value); }, argument);
  uint32_t counter = 0;
  put(block + kernel.ticketCounterOffset, &counter);

  std::vector<std::jthread> workers(threads);
  for (std::jthread &worker : workers)
    worker = std::jthread(runOnDirtyScratch, entry, block, kernel.sharedBytes);
}

INSTANTIATE_TEST_SUITE_P(On, CpuKernel, testing::Values("x86-64", "x86-64-v3", "x86-64-v4"));

} // namespace kiln::test
