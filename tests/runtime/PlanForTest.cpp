// Plans that are made for a call, from its tensors.
#include "tests/runtime/AttentionFixture.h"

namespace kiln::test {
namespace {

struct PlanFor : Fixture {
  /// Plans, and runs in a workspace of just the size that the plan asks for.
  const std::vector<float> &attend(const Inputs &in) const {
    const Plan plan(options, in.arguments);
    std::vector<char> workspace(plan.workspaceBytes(in.arguments), -1);
    plan.run(in.arguments, {.workspace = workspace.data(), .workspace_bytes = workspace.size()});
    return in.out.elements;
  }

  kiln_plan_options options{};
};

TEST_F(PlanFor, TheTensorsStateTheirOptions) {
  Inputs in(2, 5);
  const Integers used{3};
  in.arguments.seqused_k = &used;
  options.causal = true;
  EXPECT_THAT(attend(in), areNear(1.5, 2));
}

TEST_F(PlanFor, APlanServesOtherLengthsAndNoOtherTensors) {
  Inputs first(2, 5), second(1, 9);
  const Plan plan(options, first.arguments);
  EXPECT_THAT(second.run(plan), areNear(5));
  second.arguments.sinks = &second.q;
  EXPECT_THAT([&] { second.run(plan); },
              fails(KILN_ERROR_ARGUMENT, StartsWith("sinks: it is given")));
}

TEST_F(PlanFor, OptionsMayBeNullAndTensorsMayNot) {
  Inputs in(1, 3);
  in.arguments.struct_size = sizeof in.arguments;
  kiln_plan *plan = nullptr;
  ASSERT_EQ(kiln_plan_for(nullptr, &in.arguments, &plan), KILN_OK);
  kiln_plan_destroy(plan);
  in.arguments.k = nullptr;
  EXPECT_THAT([&] { attend(in); }, fails(KILN_ERROR_ARGUMENT, StartsWith("k: expected a tensor")));
}

TEST_F(PlanFor, ItRemembersKernelsUntilItIsToldToForget) {
  const Inputs in(2, 5);
  attend(in);
  set("KILN_BUNDLE", folder / "absent");
  kiln_forget_kernels();
  EXPECT_THAT([&] { attend(in); }, fails(KILN_ERROR_COLD, StartsWith("KILN_BUNDLE")));
}

TEST_F(PlanFor, ABlockMaskLiesInTheWorkspace) {
  Inputs in(256, 256);
  options = {.mask_mod = "def mask_mod(at: At) -> Tile:\n    return at.key < 3\n",
             .mask_gathers = true};
  EXPECT_GT(Plan(options, in.arguments).workspaceBytes(in.arguments), 0);
  EXPECT_THAT(attend(in), Each(FloatNear(2, 1e-5)));
}

TEST_F(PlanFor, PrecisionQuantisesInBothPasses) {
  Inputs in(1, 3);
  options.precision = KILN_DTYPE_E4M3;
  EXPECT_THAT(attend(in), ElementsAre(FloatNear(2, 0.1)));
  // Centring takes the whole score away, and the lse gets it back.
  EXPECT_THAT(in.lse.elements, ElementsAre(FloatNear(1 + std::log(3.0F), 1e-4)));

  const Floats incoming({1, 1, 1, 1}, 3), dk({1, 3, 1, 1}, 9), dv({1, 3, 1, 1}, 9);
  const kiln_backward_arguments gradients{
      .out_gradient = &incoming, .k_gradient = &dk, .v_gradient = &dv};
  const BackwardPlan plan(options, {}, in.arguments, gradients);
  std::vector<char> workspace(plan.workspaceBytes(in.arguments, gradients), -1);
  plan.run(in.arguments, gradients,
           {.workspace = workspace.data(), .workspace_bytes = workspace.size()});
  EXPECT_THAT(dv.elements, Each(FloatNear(1, 0.1)));
  EXPECT_THAT(dk.elements,
              ElementsAre(FloatNear(-1, 0.15), FloatNear(0, 0.15), FloatNear(1, 0.15)));
}

} // namespace
} // namespace kiln::test
