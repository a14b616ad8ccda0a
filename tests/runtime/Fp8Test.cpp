// fp8's C API on the CPU.
#include <nlohmann/json.hpp>

#include "tests/runtime/AttentionFixture.h"

namespace kiln::test {
namespace {

using Bytes = Held<uint8_t, KILN_DTYPE_E4M3>;
using Fp8 = AttentionFixture;

// Numbers in e4m3.
constexpr uint8_t kOne = 0x38, kTwo = 0x40, kFour = 0x48, kEight = 0x50, kLargest = 0x7E;

bool isFp8(const std::string &report) { return nlohmann::json::parse(report).at("fp8"); }

TEST_F(Fp8, QuantizesAndMeasures) {
  Floats x({1, 3, 1, 1}, 0), descale({1}, 0.5), amax({1}, 0);
  std::ranges::copy(std::array{0.5F, 2.0F, 1000.0F}, x.elements.begin());
  Bytes out({1, 3, 1, 1}, 0);
  QuantizePlan({.dtype = KILN_DTYPE_F32, .head_dim = 1})
      .run({.x = &x, .out = &out, .descale = &descale, .amax = &amax});
  EXPECT_THAT(out.elements, ElementsAre(kOne, kFour, kLargest));
  EXPECT_THAT(amax.elements, ElementsAre(1000));

  const auto create = [] { QuantizePlan({.dtype = KILN_DTYPE_F32, .head_dim = 1, .block = 7}); };
  EXPECT_THAT(create, refuses("block: expected 0, 64 or 128, got 7"));
}

TEST_F(Fp8, APlanLeadsToItsProof) {
  EXPECT_FALSE(isFp8(cacheFp8()));

  const Plan narrow({.dtype = KILN_DTYPE_E4M3, .head_dim = 1, .out_dtype = KILN_DTYPE_F32});
  Bytes q({1, 1, 1, 1}, kOne), k({1, 2, 1, 1}, kOne), v({1, 2, 1, 1}, kTwo);
  v.elements[1] = kFour;
  Floats out({1, 1, 1, 1}, 0), descale({1}, 10);
  narrow.run({.q = &q, .k = &k, .v = &v, .out = &out, .v_descale = &descale});
  EXPECT_THAT(out.elements, areNear(30));
  EXPECT_TRUE(isFp8(imageFp8(kiln_plan_image(narrow.get()))));
  EXPECT_TRUE(isFp8(cacheFp8()));

  EXPECT_FALSE(isFp8(imageFp8(kiln_plan_image(plan().get()))));
  EXPECT_FALSE(isFp8(cacheFp8()));
}

/// Two tokens whose q, k and v are all 2 give each other a weight of 1/2.
TEST_F(Fp8, TrainsByTheRecipe) {
  const auto run = [](bool backward, const kiln_fp8_training_arguments &arguments) {
    const Fp8TrainingPlan pass({.head_dim = 1, .backward = backward});
    const Buffer workspace(kCpu, pass.workspaceBytes(2, 1));
    pass.run(arguments, {.workspace = workspace.data(), .workspace_bytes = workspace.size()});
  };
  Bytes qkv({2, 3, 1, 1}, kTwo), o({2, 1, 1}, 0), incoming({2, 1, 1}, kOne);
  Bytes gradients({2, 3, 1, 1}, kLargest);
  Integers offsets{0, 2};
  Floats m({1, 1, 2, 1}, 0), reciprocal({1, 1, 2, 1}, 0);
  Floats one({1}, 1), four({1}, 4), descale({1}, 0), amax({1}, 0);
  kiln_fp8_training_arguments arguments{.qkv = &qkv,
                                        .cu_seqlens = &offsets,
                                        .d_scale_qkv = &one,
                                        .q_scale_s = &four,
                                        .o = &o,
                                        .m = &m,
                                        .z_inv = &reciprocal,
                                        .d_scale_o = &descale,
                                        .q_scale_o = &four,
                                        .amax_o = &amax};
  run(false, arguments);
  EXPECT_THAT(o.elements, Each(kEight));
  EXPECT_THAT(m.elements, areNear(4, 4));
  EXPECT_THAT(reciprocal.elements, areNear(0.5, 0.5));
  EXPECT_THAT(amax.elements, areNear(2));
  EXPECT_THAT(descale.elements, areNear(0.25));

  EXPECT_THAT([&] { run(true, arguments); }, refuses("q_scale_o: only the forward pass has it"));
  arguments.q_scale_o = arguments.amax_o = nullptr;
  arguments.d_o = &incoming;
  arguments.d_scale_do = arguments.q_scale_dp = &one;
  arguments.q_scale_dqkv = &four;
  arguments.d_qkv = &gradients;
  run(true, arguments);
  EXPECT_THAT(gradients.elements, ElementsAre(0, 0, kFour, 0, 0, kFour));
}

} // namespace
} // namespace kiln::test
