// Which target each GPU gets, and what it is told if there is none.

#include <nlohmann/json.hpp>

#include "tests/simulator/Checks.h"

namespace kiln::simulator {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Chips : public Simulated {
  void TearDown() override {
    unsetenv("KILN_TARGET");
    Simulated::TearDown();
  }
};

void force(const char *target) { setenv("KILN_TARGET", target, /*overwrite=*/1); }

Plan planOn(const char *chip, kiln_dtype dtype = KILN_DTYPE_F16) {
  useChip(chip);
  return Plan({.device = gpu(), .dtype = dtype, .head_dim = 64});
}

std::string targetOn(const char *chip) {
  useChip(chip);
  return nlohmann::json::parse(info())["devices"].at(1)["target"];
}

/// And that nothing was compiled first.
void expectRefusal(const char *chip, kiln_dtype dtype, const char *has, const char *needs) {
  const auto before = kiln_compile_count();
  EXPECT_THAT([&] { planOn(chip, dtype); },
              ThrowsMessage<Error>(AllOf(HasSubstr(has), HasSubstr(needs))));
  EXPECT_EQ(kiln_compile_count(), before);
}

TEST_F(Chips, EachGetsTheNearestTarget) {
  for (const auto &[chip, target] : {std::pair("sm_80", "sm_80"),
                                     {"sm_86", "sm_80"},
                                     {"sm_87", "sm_80"},
                                     {"sm_89", "sm_89"},
                                     {"sm_90", "sm_90a"},
                                     {"sm_100", "sm_100a"},
                                     {"sm_103", "sm_89"},
                                     {"sm_120", "sm_120a"},
                                     {"sm_121", "sm_89"},
                                     {"gfx90a", "gfx90a"},
                                     {"gfx942", "gfx942"},
                                     {"gfx950", "gfx950"}})
    EXPECT_EQ(targetOn(chip), target) << chip;
}

TEST_F(Chips, HopperRunsAForcedTarget) {
  force("sm_80");
  EXPECT_EQ(targetOn("sm_90"), "sm_80");
  EXPECT_TRUE(Matmul(130, 70, 67)());
}

TEST_F(Chips, Unsupported) {
  expectRefusal("sm_75", KILN_DTYPE_F16, "7.5", "sm_80");
  expectRefusal("gfx1100", KILN_DTYPE_F16, "gfx1100", "gfx90a, gfx942, gfx950");
  force("sm_90a");
  expectRefusal("sm_100", KILN_DTYPE_F16, "10.0", "KILN_TARGET's sm_90a");
}

TEST_F(Chips, NoFp8) {
  expectRefusal("sm_86", KILN_DTYPE_E4M3, "8.6", "e4m3");
  expectRefusal("gfx90a", KILN_DTYPE_E4M3, "gfx90a has no fp8", "gfx942");
}

TEST_F(Chips, AnOldDriverGetsTheNewestTargetThatItKnows) {
  configure({.cudaVersion = 12030});
  EXPECT_EQ(targetOn("sm_90"), "sm_90a");
  EXPECT_EQ(targetOn("sm_89"), "sm_80");
  EXPECT_TRUE(Matmul(130, 70, 67)());
  configure({.cudaVersion = 12070});
  for (const char *chip : {"sm_89", "sm_100", "sm_120"})
    EXPECT_EQ(targetOn(chip), "sm_89") << chip;
}

TEST_F(Chips, OldDriver) {
  configure({.cudaVersion = 11080});
  expectRefusal("sm_90", KILN_DTYPE_F16, "is for 11.8", "sm_80 needs a driver for CUDA 12.0");
  configure({.cudaVersion = 12020});
  force("sm_120a");
  expectRefusal("sm_120", KILN_DTYPE_F16, "is for 12.2", "sm_120a needs a driver for CUDA 12.8");
}

TEST_F(Chips, TooLittleSharedMemory) {
  useChip("sm_86");
  EXPECT_THAT(
      [] {
        Matmul(1, 1, 1, R"({"BLOCK_K": 128, "BLOCK_N": 128})", R"({"rings": {"a": 2, "b": 2}})");
      },
      ThrowsMessage<Error>(AllOf(HasSubstr("needs 131072 bytes"), HasSubstr("at most 101376"))));
}

} // namespace
} // namespace kiln::simulator
