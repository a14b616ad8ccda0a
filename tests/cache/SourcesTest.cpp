#include "cache/Sources.h"

#include <gmock/gmock.h>

#include "tests/cache/Folder.h"

namespace kiln::test {
namespace {

using Json = nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

struct Sources : testing::Test {
  Request request(const Variant &variant = {.target = "cpu"}) const {
    return requestForFile(folder / "main.tile", variant, library);
  }

  Folder folder;
  SourceLibrary library{.folder = folder / "library",
                        .embedded = {{"a.tile", "embedded"},
                                     {"b.tile", "embedded"},
                                     {"c.tile", "embedded"},
                                     {"outer.tile", "from b import x"}},
                        .targets = {"cpu", "sm_90a"}};
};

TEST_F(Sources, LooksBesideThenInTheFolderThenInTheEmbeddedFiles) {
  folder.write("main.tile", "from a import x\nfrom b import x\nfrom c import x\n");
  folder.write("a.tile", "beside");
  folder.write("library/a.tile", "folder");
  folder.write("library/b.tile", "folder");
  const auto sources = request().sources;
  EXPECT_EQ(sources.at("a").text, "beside");
  EXPECT_EQ(sources.at("b").text, "folder");
  EXPECT_EQ(sources.at("c").text, "embedded");
}

TEST_F(Sources, TheFolderAlsoServesEmbeddedFilesImports) {
  folder.write("library/b.tile", "edited");
  EXPECT_EQ(requestForModule("outer", {}, library).sources.at("b").text, "edited");
}

TEST_F(Sources, FindsAModuleInAnySubFolderOfTheLibrary) {
  folder.write("library/hooks/more/b.tile", "nested");
  EXPECT_EQ(requestForModule("outer", {}, library).sources.at("b").text, "nested");

  folder.write("library/lib/b.tile", "another");
  EXPECT_THAT([&] { requestForModule("outer", {}, library); },
              ThrowsMessage<SourceError>(HasSubstr("two files named b.tile")));

  folder.write("library/b.tile", "outermost");
  EXPECT_EQ(requestForModule("outer", {}, library).sources.at("b").text, "outermost");
}

TEST_F(Sources, ReadsImportsAsPeopleSaveThem) {
  folder.write("main.tile", "\uFEFFfrom a import x\r\nfrom\tb  import(x)\r\n\r\nfrom c import x");
  EXPECT_EQ(request().sources.size(), 4U);
}

TEST_F(Sources, LeavesOtherLinesAndMissingModulesToTheCompiler) {
  folder.write("main.tile", "# from a import x\n  from b import x\nfromage c import\n"
                            "from absent import x\nfrom main import x\n");
  EXPECT_EQ(request().sources.size(), 1U);
}

TEST_F(Sources, RefusesTwoFilesOfOneName) {
  folder.write("main.tile", "from b import x\nfrom outer import y\n");
  folder.write("b.tile", "mine");
  EXPECT_THAT([&] { request(); }, ThrowsMessage<SourceError>(AllOf(HasSubstr(folder / "b.tile"),
                                                                   HasSubstr("<kiln>/b.tile"))));
}

TEST_F(Sources, NamesAFileThatCannotBeRead) {
  EXPECT_THAT([&] { request(); }, ThrowsMessage<FileError>(HasSubstr("main.tile: No such file")));
  fs::create_directory(folder / "main.tile");
  EXPECT_THAT([&] { request(); }, ThrowsMessage<FileError>(HasSubstr("main.tile: Is a directory")));
}

TEST_F(Sources, TakesTheFirstRowThatNothingContradicts) {
  folder.write("main.tile", "");
  folder.write("main.schedules.json", "\uFEFF"
                                      R"([
    {"target": "sm_90a", "when": {"D": 64}, "constants": {"M": 1, "N": 1}, "schedule": {"row": 1}},
    {"target": "sm_90a", "constants": {"M": 2}, "schedule": {"row": 2}}])");

  EXPECT_EQ(request({.target = "sm_90a"}).schedule["row"], 1);
  EXPECT_EQ(request({"sm_90a", {{"D", 128}}}).schedule["row"], 2);
  EXPECT_EQ(request({"sm_90a", {{"D", 64}, {"N", 9}}}).constants,
            (Json{{"D", 64}, {"M", 1}, {"N", 9}}));
  EXPECT_EQ(request().constants, Json::object());
  EXPECT_EQ(request().schedule, Json::object());

  const Request overridden = request({.target = "sm_90a", .schedule = Json{{"mine", true}}});
  EXPECT_EQ(overridden.schedule, (Json{{"mine", true}}));
  EXPECT_EQ(overridden.constants["M"], 1);
}

TEST_F(Sources, AConditionMayBeABoundOrASet) {
  folder.write("main.tile", "");
  folder.write("main.schedules.json", R"([{"target": "cpu", "schedule": {"row": 1},
    "when": {"D": {"at_most": 64}, "hooks": {"only": ["a", "b"]}}}])");
  const auto matches = [&](const char *constants) {
    return !request({"cpu", Json::parse(constants)}).schedule.empty();
  };
  for (const char *constants : {"{}", R"({"D": 64})", R"({"D": 1, "hooks": "a"})",
                                R"({"hooks": []})", R"({"hooks": ["b", "a"]})"})
    EXPECT_TRUE(matches(constants)) << constants;
  for (const char *constants :
       {R"({"D": 65})", R"({"D": false})", R"({"hooks": "c"})", R"({"hooks": ["a", "c"]})"})
    EXPECT_FALSE(matches(constants)) << constants;
}

TEST_F(Sources, RowsOfAGroupMeetItsConditionsToo) {
  folder.write("main.tile", "");
  folder.write("main.schedules.json", R"([
    {"target": "cpu", "when": {"A": 1}, "rows": [
      {"when": {"B": 1}, "rows": [{"when": {"C": 1}, "schedule": {"row": 1}}]},
      {"when": {"C": 2}, "schedule": {"row": 2}}]},
    {"target": "cpu", "schedule": {"row": 3}}])");
  const auto rowFor = [&](int a, int b, int c) {
    return request({"cpu", {{"A", a}, {"B", b}, {"C", c}}}).schedule["row"];
  };
  EXPECT_EQ(rowFor(1, 1, 1), 1);
  EXPECT_EQ(rowFor(1, 1, 2), 2);
  EXPECT_EQ(rowFor(1, 0, 1), 3);
  EXPECT_EQ(rowFor(0, 1, 1), 3);
  EXPECT_EQ(request({.target = "sm_90a"}).schedule, Json::object());
}

TEST_F(Sources, AGroupHandsDownWhatItsRowsDoNotSet) {
  folder.write("main.tile", "");
  folder.write("main.schedules.json", R"([
    {"target": "cpu", "constants": {"M": 1, "N": 1}, "schedule": {"rings": {"a": 1}}, "rows": [
      {"constants": {"N": 2}, "rows": [{"when": {"A": 1}, "schedule": {"rings": {"b": 2}}}]},
      {"when": {"A": 2}, "schedule": {"turns": true}}]},
    {"target": "cpu", "constants": {"K": 3}}])");
  const auto chosenFor = [&](int a) {
    const Request chosen = request({"cpu", {{"A", a}}});
    return Json{chosen.constants, chosen.schedule}.dump();
  };
  EXPECT_EQ(chosenFor(1), R"([{"A":1,"M":1,"N":2},{"rings":{"b":2}}])");
  EXPECT_EQ(chosenFor(2), R"([{"A":2,"M":1,"N":1},{"rings":{"a":1},"turns":true}])");
  EXPECT_EQ(chosenFor(3), R"([{"A":3,"K":3},{}])");
}

TEST_F(Sources, NamesTheMistakeInATable) {
  folder.write("main.tile", "");
  for (const auto &[table, cause] : std::map<std::string, std::string>{
           {"[\n{", "line 2"},
           {"{}", "must be a list"},
           {"[{}]", "names a \"target\""},
           {R"([{"target": "cpu", "shedule": {}}])", "unknown field \"shedule\""},
           {R"([{"target": "cpu", "when": {"D": {"at_least": 1}}}])", "condition on \"D\""},
           {R"([{"target": "cpu", "when": {"D": {"only": 1}}}])", "condition on \"D\""},
           {R"([{"target": "cpu", "rows": [{"shedule": {}}]}])", "unknown field"},
           {R"([{"target": "cpu", "rows": [], "schedule": 1}])", "must be an object"},
           {R"([{"target": "sm_90"}])", "unknown target \"sm_90\"; the targets are cpu, sm_90a"},
           {R"([{"target": "cpu", "rows": [{"target": ["cpu", "gpu"]}]}])", "unknown target"},
           {R"([{"target": "cpu", "when": 3}])", "\"when\" must be an object"}}) {
    folder.write("main.schedules.json", table);
    EXPECT_THAT([&] { request(); }, ThrowsMessage<SourceError>(AllOf(
                                        HasSubstr("main.schedules.json: "), HasSubstr(cause))));
  }
}

} // namespace
} // namespace kiln::test
