#include "cache/Key.h"

#include <functional>
#include <set>

#include <gmock/gmock.h>

#include "tests/cache/Folder.h"
#include "tests/cache/Samples.h"

namespace kiln::test {
namespace {

const Builds kBuilds{"compiler", "assembler", "processor"};

TEST(Key, HashIsXxh128) { EXPECT_EQ(hash(""), "99aa06d3014798d86001c324468d497f"); }

TEST(Key, CoversEveryPartOfTheRequest) {
  const std::vector<std::function<void(Request &)>> changes{
      [](Request &) {},
      [](Request &request) { request.module = "help"; },
      [](Request &request) { request.sources["copy"].text += " "; },
      [](Request &request) { request.sources["help"].text += " "; },
      [](Request &request) { request.constants["T"] = "f16"; },
      [](Request &request) { request.constants["N"] = 64.0; },
      [](Request &request) { request.schedule.emplace(nlohmann::json::object()); },
      [](Request &request) { request.schedule.reset(); },
      [](Request &request) { request.table = ScheduleTable{"", nlohmann::json::array()}; },
      [](Request &request) { request.table = ScheduleTable{"", nlohmann::json::array({1})}; },
      [](Request &request) { request.target = "cpu"; }};
  std::set<std::string> keys;
  for (const auto &change : changes) {
    Request request = sampleRequest();
    change(request);
    keys.insert(Key(request, kBuilds).fields().at("request"));
  }
  EXPECT_EQ(keys.size(), changes.size());
}

TEST(Key, IgnoresPaths) {
  Request moved = sampleRequest();
  moved.sources["help"].path = "elsewhere/help.tile";
  EXPECT_EQ(Key(moved, kBuilds).fields(), Key(sampleRequest(), kBuilds).fields());
}

TEST(Key, BuildsChangeTheEntryButNotTheRequest) {
  const Key key(sampleRequest(), kBuilds);
  for (const auto part : {&Builds::compiler, &Builds::assembler, &Builds::processor}) {
    Builds builds = kBuilds;
    builds.*part = "another";
    const Key other(sampleRequest(), builds);
    EXPECT_NE(other.entryName(), key.entryName());
    EXPECT_EQ(other.requestName(), key.requestName());
    EXPECT_FALSE(key.accepts(other.fields()));
  }
}

TEST(Key, NamesAFolderWhateverTheModuleIsCalled) {
  Request request = sampleRequest();
  request.module = "../my kernel" + std::string(300, 'x');
  EXPECT_THAT(Key(request, kBuilds).entryName(),
              testing::MatchesRegex("___my_kernelx{52}-sm_90a-[0-9a-f]{16}-[0-9a-f]{8}"));
}

TEST(Builds, AProgramIsKnownByItsBuildId) {
  const Folder folder;
  const fs::path copy = folder.write("copy", readFile("/proc/self/exe") + "a signature");
  EXPECT_EQ(identifyBuild(copy), identifyBuild("/proc/self/exe"));
  EXPECT_NE(identifyBuild(copy), identifyBuild("/bin/sh"));
}

TEST(Builds, AnythingElseIsKnownByItsBytes) {
  const Folder folder;
  for (const char *content : {"", "#!/bin/sh\n", "\177ELF, but cut short"})
    EXPECT_EQ(identifyBuild(folder.write("file", content)), hash(content));
}

} // namespace
} // namespace kiln::test
