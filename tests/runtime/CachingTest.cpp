// Memory, disk and compiler, with shell scripts standing in for kilnc.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "tests/cache/Samples.h"
#include "tests/runtime/Fixture.h"

namespace kiln::test {
namespace {

struct Caching : Fixture {
  Caching() { useAnswer(serialize(sampleImage())); }

  auto image() const { return compile({.path = source.c_str()}, "sm_90a"); }
  kiln_origin origin() const { return kiln_image_origin(image().get()); }

  /// The child of a fork starts with nothing in memory.
  int originInChild() const {
    const pid_t child = fork();
    if (child == 0) {
      alarm(30);
      [&]() noexcept { _exit(origin()); }(); // An exception must not reach the other tests.
    }
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  fs::path source = writeSource("copy.tile", "from masks import causal\n");
};

TEST_F(Caching, CompilesOnceThenServesFromMemoryOrDisk) {
  const uint64_t before = kiln_compile_count();
  EXPECT_EQ(origin(), KILN_ORIGIN_COMPILED);
  EXPECT_EQ(origin(), KILN_ORIGIN_MEMORY);
  EXPECT_EQ(originInChild(), KILN_ORIGIN_DISK);
  EXPECT_EQ(kiln_compile_count(), before + 1);

  const auto found = image();
  EXPECT_STREQ(kiln_image_target(found.get()), "sm_90a");
  EXPECT_EQ(readFile(fs::path(kiln_image_path(found.get())) / "manifest.json"),
            kiln_image_manifest(found.get()));
}

TEST_F(Caching, ManyThreadsShareOneCompile) {
  useAnswer(serialize(sampleImage()), "sleep 0.2");
  const uint64_t before = kiln_compile_count();
  std::vector<std::jthread> threads(8);
  for (std::jthread &thread : threads)
    thread = std::jthread([&] { EXPECT_NO_THROW(image()); });
  threads.clear();
  EXPECT_EQ(kiln_compile_count(), before + 1);
}

TEST_F(Caching, AForkDuringACompileDoesNotHang) {
  const fs::path started = folder / "started";
  useAnswer(serialize(sampleImage()), "touch '" + started.string() + "'; sleep 0.3");
  const std::jthread compiling([&] { EXPECT_NO_THROW(image()); });
  while (!fs::exists(started))
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_NE(originInChild(), -1);
}

TEST_F(Caching, AnEditedImportIsSeenAtOnce) {
  image();
  set("KILN_KERNEL_DIR", folder.write("kernels/masks.tile", "# one").parent_path());
  EXPECT_EQ(origin(), KILN_ORIGIN_COMPILED);
  folder.write("kernels/masks.tile", "# two");
  EXPECT_EQ(origin(), KILN_ORIGIN_COMPILED);
  set("KILN_KERNEL_DIR", "");
  EXPECT_EQ(origin(), KILN_ORIGIN_MEMORY);
}

TEST_F(Caching, ToolsCountByContentAndNotByPath) {
  image();
  fs::copy(folder / "kilnc", folder / "moved");
  set("KILN_COMPILER", folder / "moved");
  EXPECT_EQ(origin(), KILN_ORIGIN_MEMORY);
  useAnswer(serialize(sampleImage()), "# A later build.");
  EXPECT_EQ(origin(), KILN_ORIGIN_COMPILED);
  set("KILN_NVRTC", folder.write("nvrtc", "one"));
  EXPECT_EQ(origin(), KILN_ORIGIN_COMPILED);
  set("KILN_NVRTC", folder.write("moved nvrtc", "one"));
  EXPECT_EQ(origin(), KILN_ORIGIN_MEMORY);
}

TEST_F(Caching, TheCompilerIsToldWhichNvrtc) {
  useCompiler(R"(echo "$#:$1:$2" >&2; exit 1)");
  EXPECT_THAT([&] { image(); }, fails(KILN_ERROR_SOURCE, "0::"));
  const std::string nvrtc = folder.write("nvrtc", "");
  set("KILN_NVRTC", nvrtc);
  EXPECT_THAT([&] { image(); }, fails(KILN_ERROR_SOURCE, "2:--nvrtc:" + nvrtc));
}

TEST_F(Caching, ADeletedCacheIsWrittenAgain) {
  image();
  fs::remove_all(cache);
  EXPECT_EQ(origin(), KILN_ORIGIN_MEMORY);
  EXPECT_EQ(originInChild(), KILN_ORIGIN_DISK);
}

TEST_F(Caching, ADamagedEntryIsCompiledAgainAndReplaced) {
  writeFile(fs::path(kiln_image_path(image().get())) / "kernel.cubin", "damage");
  EXPECT_EQ(originInChild(), KILN_ORIGIN_COMPILED);
  EXPECT_EQ(originInChild(), KILN_ORIGIN_DISK);
}

TEST_F(Caching, AnUnwritableCacheIsOneWarning) {
  set("KILN_CACHE_DIR", folder.write("a file", "") / "cache");
  testing::internal::CaptureStderr();
  EXPECT_EQ(kiln_image_path(image().get()), nullptr);
  EXPECT_EQ(origin(), KILN_ORIGIN_MEMORY);
  EXPECT_THAT(
      testing::internal::GetCapturedStderr(),
      testing::MatchesRegex("kiln: warning: the cache cannot be written[^\n]*a file[^\n]*\n"));
}

TEST_F(Caching, AFullDiskIsOneWarningAndLeavesNothing) {
  image();
  fs::remove_all(cache);
  const auto withNoRoom = [&] {
    static int warnings = 0;
    kiln_set_logger([](kiln_log_level, const char *, void *) { ++warnings; }, nullptr);
    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    const rlimit tenBytes{10, limit.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &tenBytes);
    const bool served = origin() == KILN_ORIGIN_MEMORY && !kiln_image_path(image().get());
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, handler);
    kiln_set_logger(nullptr, nullptr);
    return std::pair(served, warnings);
  };
  EXPECT_EQ(withNoRoom(), std::pair(true, 1));
  EXPECT_TRUE(fs::is_empty(cache));
}

TEST_F(Caching, ANewCacheIsPrivateAndAnExistingOneIsLeftAsItIs) {
  set("KILN_CACHE_DIR", cache / "deep/");
  image();
  EXPECT_EQ(fs::status(cache / "deep").permissions(), fs::perms::owner_all);

  constexpr fs::perms kShared = fs::perms::owner_all | fs::perms::group_all;
  fs::permissions(cache, kShared);
  set("KILN_CACHE_DIR", cache);
  image();
  EXPECT_EQ(fs::status(cache).permissions(), kShared);
}

TEST_F(Caching, DiskAndMemoryStayBounded) {
  set("KILN_CACHE_MAX_SIZE", "20 kB");
  const auto variant = [&](int number) {
    const std::string constants = nlohmann::json{{"N", number}}.dump();
    return compile({.path = source.c_str(), .constants = constants.c_str()}, "sm_90a");
  };
  const auto held = variant(0);
  for (int number = 1; number <= 1030; ++number)
    variant(number);

  size_t bytes = 0;
  for (const fs::directory_entry &file : fs::recursive_directory_iterator(cache))
    bytes += file.is_regular_file() ? file.file_size() : 0;
  EXPECT_THAT(bytes, AllOf(testing::Gt(15'000), testing::Le(20'000)));
  EXPECT_EQ(kiln_image_origin(variant(0).get()), KILN_ORIGIN_MEMORY);
  EXPECT_EQ(kiln_image_origin(variant(100).get()), KILN_ORIGIN_MEMORY);
  EXPECT_EQ(kiln_image_origin(variant(1).get()), KILN_ORIGIN_COMPILED);
}

TEST_F(Caching, SizesAreReadAsPeopleWriteThem) {
  const std::map<std::string, uint64_t> sizes{
      {"0", 0},     {"4096", 4096},     {"10MB", 10'000'000}, {"2.5 GiB", 5ULL << 29},
      {"3k", 3000}, {"1Ti", 1ULL << 40}};
  for (const auto &[text, bytes] : sizes) {
    set("KILN_CACHE_MAX_SIZE", text);
    EXPECT_EQ(nlohmann::json::parse(info())["cache_max_bytes"], bytes) << text;
  }
  for (const char *text : {"-1", "1,5G", "G", "5 gigs"})
    EXPECT_THAT([&] { cachePrune(text); }, refuses("max_size: expected a size such as"));
}

TEST_F(Caching, AWarmCacheNeedsNoCompiler) {
  image();
  set("KILN_COMPILER", folder / "absent");
  EXPECT_EQ(origin(), KILN_ORIGIN_DISK);
  source = writeSource("other.tile", "");
  EXPECT_THAT([&] { image(); }, fails(KILN_ERROR_COMPILER, HasSubstr("no compiler at")));
}

TEST_F(Caching, AnEditedTableIsSeenAtOnce) {
  folder.write("copy.schedules.json", R"([{"target": "sm_90a", "when": {"T": "bf16"}}])");
  image();
  folder.write("copy.schedules.json", R"([{"target": "sm_90a", "when": {"T": "f16"}}])");
  EXPECT_EQ(origin(), KILN_ORIGIN_COMPILED);
}

TEST_F(Caching, TheBuildThatWarmedABundleLastServes) {
  const fs::path bundle = folder / "bundle";
  for (const int build : {1, 2, 3, 4, 2}) { // The last is in the cache, and older than the others.
    Image made = sampleImage();
    made.kernels[0].registers = build;
    useAnswer(serialize(made), "# " + std::to_string(build));
    addToBundle(bundle.c_str(), R"({"module": "merge", "constants": {}})", "sm_90a");
    std::vector<nlohmann::json> builds;
    for (const fs::path &entry : fs::directory_iterator(bundle))
      builds.push_back(fromText(readFile(entry / "manifest.json"))["kernels"][0]["registers"]);
    EXPECT_THAT(builds, testing::ElementsAre(build));
  }
}

TEST_F(Caching, TheCompilersWarningsAreLoggedOnce) {
  Image spilling = sampleImage();
  spilling.warnings = {"copy spills 8 bytes"};
  useAnswer(serialize(spilling));
  testing::internal::CaptureStderr();
  image();
  image();
  EXPECT_THAT(
      testing::internal::GetCapturedStderr(),
      testing::MatchesRegex("kiln: warning: copy-sm_90a-[-0-9a-f]*: copy spills 8 bytes\n"));
}

TEST_F(Caching, AFailureIsNotRemembered) {
  const std::string crashed = folder / "crashed";
  useAnswer(serialize(sampleImage()), "mkdir '" + crashed + "' && kill -KILL $$");
  EXPECT_THAT([&] { image(); }, fails(KILN_ERROR_COMPILER, HasSubstr("killed by signal 9")));
  EXPECT_EQ(cacheList(), "[]");
  EXPECT_EQ(origin(), KILN_ORIGIN_COMPILED);
}

TEST_F(Caching, ABadSettingIsNamed) {
  EXPECT_THAT([] { set("KILN_CACHE", ""); }, refuses("setting: there is none named 'KILN_CACHE'"));
  const auto useSettings = [&] {
    image();
    defaultDevice();
  };
  for (const std::string setting :
       {"KILN_CACHE_MAX_SIZE", "KILN_LOG", "KILN_KERNEL_DIR", "KILN_NVRTC", "KILN_TARGET"}) {
    set(setting.c_str(), "nonsense");
    EXPECT_THAT(useSettings, refuses(setting + ": "));
    set(setting.c_str(), setting == "KILN_NVRTC" ? "none" : "");
  }
}

} // namespace
} // namespace kiln::test
