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
                                     {"outer.tile", "from b import x"}}};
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

TEST_F(Sources, CarriesTheTableBesideTheFile) {
  folder.write("main.tile", "");
  EXPECT_FALSE(request().table);
  folder.write("main.schedules.json", "\uFEFF[1]");
  EXPECT_EQ(request().table.value_or(ScheduleTable()).rows, Json::array({1}));
  folder.write("main.schedules.json", "[\n{");
  EXPECT_THAT([&] { request(); }, ThrowsMessage<SourceError>(AllOf(
                                      HasSubstr("main.schedules.json: "), HasSubstr("line 2"))));
}

TEST_F(Sources, ATableMayBeAnotherModules) {
  folder.write("main.tile", "");
  folder.write("main.schedules.json", R"({"same_as": "other"})");
  EXPECT_THAT([&] { request(); },
              ThrowsMessage<SourceError>(HasSubstr("has a table, not \"other\"")));
  folder.write("library/other.schedules.json", "[2]");
  EXPECT_EQ(request().table.value_or(ScheduleTable()).rows, Json::array({2}));
}

} // namespace
} // namespace kiln::test
