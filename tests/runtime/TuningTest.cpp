// These trials make their times up, so that the right choice is known.
#include <nlohmann/json.hpp>

#include "cache/Files.h"
#include "tests/runtime/AttentionFixture.h"

namespace kiln::test {
namespace {

using Json = nlohmann::json;
using testing::Contains;

struct Tuning : AttentionFixture {
  /// The table has one constant and starts it at 32, so there are few candidates.
  Tuning() {
    useTable({{"BLOCK_K", 32}});
    set("KILN_KERNEL_DIR", folder / "kernels");
  }

  void useTable(const Json &constants) const {
    folder.write("kernels/attention_forward.schedules.json",
                 Json::array({{{"target", "cpu"}, {"constants", constants}}}).dump());
  }

  int blockOfAPlan() const {
    return Json::parse(kiln_image_manifest(plan().image()))["constants"]["BLOCK_K"];
  }

  Json tuneWith(const std::function<std::optional<double>(int)> &secondsFor, int rounds = 1) const {
    return Json::parse(tune([&] { return secondsFor(blockOfAPlan()); }, {.rounds = rounds})).at(0);
  }

  fs::path choose(int wanted) const {
    return tuneWith([&](int block) { return block == wanted ? 1 : 2; })["file"].get<std::string>();
  }
};

TEST_F(Tuning, TheFastestIsSavedAndUsed) {
  const Json report = tuneWith([](int block) { return 1 + std::abs(block - 112); }, 4);
  EXPECT_EQ(report["choice"]["constants"], Json({{"BLOCK_K", 112}})); // Two changes away.
  EXPECT_DOUBLE_EQ(report["gain"], 81);
  EXPECT_EQ(blockOfAPlan(), 112);
  EXPECT_THAT(Inputs(1, 3).run(plan()), areNear(2));
}

TEST_F(Tuning, ASwitchIsTriedTheOtherWay) {
  useTable({{"SPECULATE", false}});
  const auto speculates = [&] {
    return Json::parse(kiln_image_manifest(plan().image()))["constants"]["SPECULATE"] == true;
  };
  tune([&] { return speculates() ? 1 : 2; });
  EXPECT_TRUE(speculates());
  EXPECT_THAT(Inputs(1, 3).run(plan()), areNear(2));
}

TEST_F(Tuning, AWrongCandidateNeverWins) {
  const Json report =
      tuneWith([](int block) { return block == 96 ? std::nullopt : std::optional(1.0 / block); });
  EXPECT_EQ(blockOfAPlan(), 64);
  EXPECT_THAT(report["candidates"], Contains(Json({{"constants", {{"BLOCK_K", 96}}},
                                                   {"schedule", Json::object()},
                                                   {"rejection", "its result is wrong"}})));
}

TEST_F(Tuning, NeitherLuckNorNoiseWins) {
  const fs::path earlier = choose(64);
  bool isLucky = true;
  const Json report = tuneWith([&](int block) {
    return block == 48 && std::exchange(isLucky, false) ? 0.5 : block == 16 ? 0.995 : 1.0;
  });
  EXPECT_EQ(report["choice"], report["table"]);
  EXPECT_FALSE(fs::exists(earlier));
  EXPECT_EQ(blockOfAPlan(), 32);
}

TEST_F(Tuning, AChoiceServesOnlyWhatItWasCheckedWith) {
  choose(64);
  options.causal = true;
  EXPECT_EQ(blockOfAPlan(), 32);
  options.causal = false;
  folder.write("kernels/score_mod.tile", "score_mod = 0\n");
  EXPECT_EQ(blockOfAPlan(), 32);
}

TEST_F(Tuning, BatchInvariantPlansKeepTheTable) {
  options.splits = KILN_SPLITS_BALANCED, options.few_rows = true;
  choose(64);
  EXPECT_EQ(blockOfAPlan(), 64);
  options.splits = KILN_SPLITS_INVARIANT;
  EXPECT_EQ(blockOfAPlan(), 32);
  EXPECT_THAT([&] { choose(64); }, refuses("trial: it plans no kernel that has a dot"));
}

TEST_F(Tuning, ABundleTakesItsChoicesAlong) {
  const fs::path file = choose(64), bundle = folder / "bundle";
  addToBundle(bundle.c_str(), Json::parse(variants(options))[0].dump().c_str(), "cpu");
  fs::remove(file);
  set("KILN_BUNDLE", bundle);
  EXPECT_EQ(blockOfAPlan(), 64);
  EXPECT_THAT([&] { choose(64); }, refuses("KILN_BUNDLE: tuning needs the compiler"));
  fs::rename(bundle / "tuning", folder / "aside");
  EXPECT_EQ(blockOfAPlan(), 32);

  fs::rename(folder / "aside", bundle / "tuning");
  addToBundle(bundle.c_str(), Json::parse(variants(options))[0].dump().c_str(), "cpu");
  EXPECT_EQ(blockOfAPlan(), 32);
}

TEST_F(Tuning, WithoutACompilerTheChoiceStays) {
  const fs::path file = choose(64);
  set("KILN_COMPILER", folder / "absent");
  EXPECT_THAT([&] { tuneWith([](int block) { return 1.0 / block; }, 4); },
              fails(KILN_ERROR_COMPILER, HasSubstr("there is no compiler")));
  EXPECT_TRUE(fs::exists(file));
}

TEST_F(Tuning, AFileOfFormat1Opens) {
  writeFile(choose(64), "\xEF\xBB\xBF{\r\n\"format\": 1, \"constants\": {\"BLOCK_K\": 48},\r\n"
                        "\"schedule\": {}, \"target\": \"cpu\", \"variant\": {}}");
  EXPECT_EQ(blockOfAPlan(), 48);
}

TEST_F(Tuning, ABadFileIsNamedAndTuningMendsIt) {
  const fs::path file = choose(64);
  for (const char *text : {"", "[]", R"({"format": 2, "constants": {}, "schedule": {}})",
                           R"({"format": 1, "constants": 1, "schedule": {}})"}) {
    writeFile(file, text);
    EXPECT_THAT([&] { plan(); }, fails(KILN_ERROR_FILE, StartsWith(file)));
  }
  writeFile(file, R"({"format": 1, "constants": {}, "schedule": {"turns": 3}})");
  EXPECT_THAT([&] { plan(); }, fails(KILN_ERROR_SOURCE, HasSubstr(file)));
  choose(48);
  EXPECT_EQ(blockOfAPlan(), 48);
}

TEST_F(Tuning, AFailedSearchChangesNothing) {
  choose(64);
  EXPECT_THAT([&] { tuneWith([](int) { return std::nullopt; }); },
              refuses("trial: it finds the result wrong before any tuning"));
  EXPECT_THAT([&] { tuneWith([](int) { return 0; }); }, refuses("trial: expected a time above"));
  EXPECT_THAT([&] { tuneWith([&](int) { return choose(16), 1; }); },
              refuses("trial: this process is tuning already"));
  EXPECT_THROW(tuneWith([](int block) { return block == 48 ? throw std::bad_cast() : 1; }),
               std::bad_cast);
  std::optional<Plan> once;
  EXPECT_THAT([&] { tune([&] { return once ? 1 : (once = plan(), 1); }); },
              refuses("trial: it must make the same plans anew"));
  EXPECT_EQ(blockOfAPlan(), 64);

  set("KILN_TUNING_DIR", folder.write("a file", "") / "below");
  EXPECT_THAT([&] { choose(64); }, fails(KILN_ERROR_FILE, StartsWith("KILN_TUNING_DIR: cannot")));
}

} // namespace
} // namespace kiln::test
