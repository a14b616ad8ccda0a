#include <gtest/gtest.h>

#include "compiler/Codegen/Ptx.h"

namespace kiln {
namespace {

Image imageOf(const std::string &log) {
  Image image{.kernels = {{.name = "first"}, {.name = "second"}}};
  readAssemblerLog(image, log);
  return image;
}

TEST(AssemblerLog, GivesEachKernelItsOwnRegistersAndSpills) {
  Image image = imageOf(R"(ptxas info    : 0 bytes gmem
ptxas info    : Compiling entry function 'second' for 'sm_90a'
ptxas info    : Function properties for second
ptxas         .     136 bytes stack frame, 120 bytes spill stores, 304 bytes spill loads
ptxas info    : Used 168 registers, used 3 barriers, 136 bytes cumulative stack size
ptxas info    : Function properties for helper
ptxas         .     8 bytes stack frame, 8 bytes spill stores, 8 bytes spill loads
ptxas info    : Compiling entry function 'first' for 'sm_90a'
ptxas info    : Function properties for first
ptxas         .     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 40 registers, used 0 barriers)");
  EXPECT_EQ(image.kernels[0].registers, 40);
  EXPECT_EQ(image.kernels[0].spillBytes, 0);
  EXPECT_EQ(image.kernels[1].registers, 168);
  EXPECT_EQ(image.kernels[1].spillBytes, 120);
  EXPECT_EQ(image.warnings,
            std::vector<std::string>{"second spills 120 bytes of registers to memory"});
}

TEST(AssemblerLog, ReportsSerializedMmaWithItsCause) {
  const std::string note =
      "(C7512) Potential Performance Loss: wgmma.mma_async instructions are serialized due to "
      "insufficient register resources for the function 'second'";
  Image image = imageOf("ptxas info    : " + note + "\n");
  EXPECT_FALSE(image.kernels[0].serializedMma);
  EXPECT_TRUE(image.kernels[1].serializedMma);
  EXPECT_EQ(image.warnings, std::vector{"ptxas: " + note});
}

TEST(AssemblerLog, ReportsAnIgnoredRegisterBudget) {
  const std::string note = "(C7504) Potential Performance Loss: 'setmaxnreg' ignored to maintain "
                           "compatibility across compilation units.";
  Image image = imageOf("ptxas info    : " + note);
  EXPECT_FALSE(image.kernels[0].serializedMma);
  EXPECT_EQ(image.warnings, std::vector{"ptxas: " + note});
}

} // namespace
} // namespace kiln
