// Mods as text, their captures, and block masks.
#include <array>
#include <cmath>

#include "tests/runtime/AttentionFixture.h"

namespace kiln::test {
namespace {

using Mods = AttentionFixture;

constexpr const char *kWindow = R"(
@record
class mask_mod:
    left: i32

    def __call__(self, at: At) -> Tile:
        return at.key >= at.query - self.left
)";

constexpr const char *kBias = R"(
@record
class score_mod:
    table: View[f32, 1, True]

    def __call__(self, score: Tile, at: At) -> Tile:
        return score + load(self.table[at.key])
)";

TEST_F(Mods, TakeTheirCapturesByName) {
  options.mask_mod = kWindow;
  options.score_mod = kBias;
  const Plan modded = plan();
  Inputs in(2, 3);
  const Floats table{0, std::log(3.0F)}; // The last key is past its end.
  std::array captures{kiln_capture{"score_mod.table", argument(table)},
                      kiln_capture{"mask_mod.left", argument(1)}};
  in.arguments.captures = captures.data();
  in.arguments.capture_count = captures.size();
  EXPECT_THAT(in.run(modded), areNear((1 + 6 + 3) / 5.0, (6 + 3) / 4.0));

  const auto expect = [&](auto &field, auto value, const char *message) {
    expectRefusal([&] { in.run(modded); }, field, value, message);
  };
  expect(in.arguments.capture_count, 1, "mask_mod.left: the mod has this field, but");
  expect(captures[1].value, argument(table), "mask_mod.left: ");
  expect(in.arguments.captures, nullptr, "captures");
}

TEST_F(Mods, AGivenBlockMaskChoosesTheBlocks) {
  options.block_mask = KILN_BLOCK_MASK_GIVEN;
  const Plan sparse = plan();
  Inputs in(1, 3 * KILN_MASK_BLOCK);
  const Integers counts({1, 1, 1}, 1), indices({1, 1, 1, 1}, 1);
  in.arguments.kv_num_blocks = &counts;
  in.arguments.kv_indices = &indices;
  EXPECT_THAT(in.run(sparse), ElementsAre(FloatNear((129 + 256) / 2.0, 1e-3)));
  expectRefusal([&] { in.run(sparse); }, in.arguments.kv_indices, nullptr, "kv_indices");
  expectRefusal([&] { plan(); }, options.block_mask, KILN_BLOCK_MASK_BUILT,
                "block_mask: it is built from a mask_mod or a mask, but there is neither");
}

} // namespace
} // namespace kiln::test
