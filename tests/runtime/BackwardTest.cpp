// Backward attention's C API on the CPU.
#include "tests/runtime/AttentionFixture.h"

namespace kiln::test {
namespace {

/// Two queries give each of three keys a weight of 1/3, and so get 2. With an incoming gradient of
/// ones, the scores of each query have the gradients (-1/3, 0, 1/3).
struct Backward : AttentionFixture {
  Backward() { in.run(plan()); }

  void run(const BackwardPlan &backward) {
    const Buffer workspace(kCpu, backward.workspaceBytes(1, arguments.row_terms ? 0 : 2, 1));
    workspace.copyFrom(std::string(workspace.size(), '\xFF').data());
    backward.run(in.arguments, arguments,
                 {.workspace = workspace.data(), .workspace_bytes = workspace.size() - shortfall});
  }

  Inputs in{2, 3};
  Floats incoming{{1, 2, 1, 1}, 1};
  Floats dq{{1, 2, 1, 1}, 9}, dk{{1, 3, 1, 1}, 9}, dv{{1, 3, 1, 1}, 9};
  kiln_backward_arguments arguments{
      .out_gradient = &incoming, .q_gradient = &dq, .k_gradient = &dk, .v_gradient = &dv};
  size_t shortfall = 0;
};

TEST_F(Backward, GivesTheGradientsOrNamesWhatIsWrong) {
  const BackwardPlan backward(options);
  const auto expect = [&](auto &field, auto value, const char *message) {
    expectRefusal([&] { run(backward); }, field, value, message);
  };
  expect(shortfall, 1, "workspace: expected at least 400 bytes, got 399");
  expect(in.arguments.lse, nullptr, "lse: expected a tensor, got null");
  expect(incoming.shape[1], 3, "out_gradient: expected the shape");
  expect(arguments.q_gradient, nullptr, "q_gradient: it is null, but the plan's gradients");
  expect(arguments.bias_gradient, &dq, "bias_gradient: it is given, but the plan's gradients");
  expect(dk.strides[1], 0, "k_gradient: an output must not overlap itself");
  expect(dv.dtype, KILN_DTYPE_F16, "v_gradient: expected dtype f32, got f16");
  EXPECT_THAT(dq.elements, Each(9));

  run(backward);
  EXPECT_THAT(dq.elements, areNear(0, 0));
  EXPECT_THAT(dk.elements, areNear(-2 / 3.0, 0, 2 / 3.0));
  EXPECT_THAT(dv.elements, areNear(2 / 3.0, 2 / 3.0, 2 / 3.0));

  Floats lseGradient({1, 1, 2}, 3), terms({1, 1, 2, 2}, 9);
  arguments.lse_gradient = &lseGradient;
  arguments.row_terms = &terms;
  run(backward);
  EXPECT_THAT(dq.elements, areNear(3, 3));
  EXPECT_THAT(std::vector(terms.elements.begin() + 2, terms.elements.end()), areNear(-1, -1));

  EXPECT_EQ(backward.workspaceBytes(1, 131'072, 32) - backward.workspaceBytes(0, 0, 0),
            size_t{8} * 131'072 * 32);
  EXPECT_EQ(backward.workspaceBytes(1 << 30, 1 << 30, 1 << 30), size_t{1} << 62);
}

TEST_F(Backward, OnePassIsChosenUnlessItIsForbidden) {
  Floats lseGradient({1, 1, 2}, 3);
  arguments.lse_gradient = &lseGradient;
  for (const uint32_t forbidden : {0U, uint32_t{KILN_CHOICE_ONE_PASS}}) {
    options.forbidden = forbidden;
    const BackwardPlan backward(options, {}, in.arguments, arguments);
    dq.elements.assign(2, 9);
    run(backward);
    EXPECT_THAT(dq.elements, areNear(3, 3));
    // Two terms for each query, and in one pass a sum for each of a tile's 32 columns.
    const size_t each =
        (backward.workspaceBytes(1, 4096, 1) - backward.workspaceBytes(0, 0, 0)) / 4096;
    EXPECT_EQ(each, forbidden != 0 ? 8 : 8 + 4 * 32);
  }
}

TEST_F(Backward, OnlyWhatIsWantedIsCompiled) {
  const uint64_t before = kiln_compile_count();
  arguments.q_gradient = arguments.k_gradient = nullptr;
  run(BackwardPlan(options, {.gradients = KILN_GRADIENT_V}));
  EXPECT_THAT(dv.elements, areNear(2 / 3.0, 2 / 3.0, 2 / 3.0));
  // The rows' terms and the keys' gradients, and one more of each for rows with a huge lse.
  EXPECT_LE(kiln_compile_count() - before, 4U);
}

TEST_F(Backward, ABroadcastBiasGradientIsNotDeterministic) {
  options.bias_dtype = KILN_DTYPE_F32;
  Floats bias({3}, 0), summed({3}, 1), full({2, 3}, 0);
  in.arguments.bias = &bias;
  arguments = {.out_gradient = &incoming, .bias_gradient = &summed};
  run(BackwardPlan(options, {.gradients = KILN_GRADIENT_BIAS}));
  EXPECT_THAT(summed.elements, areNear(1 - 2 / 3.0, 1, 1 + 2 / 3.0));

  const BackwardPlan exact(options, {.gradients = KILN_GRADIENT_BIAS, .deterministic = true});
  EXPECT_THAT([&] { run(exact); }, refuses("bias_gradient: one that broadcasts"));
  arguments.bias_gradient = &full;
  run(exact);
  EXPECT_THAT(full.elements, areNear(-1 / 3.0, 0, 1 / 3.0, -1 / 3.0, 0, 1 / 3.0));
}

TEST_F(Backward, ABadOptionIsNamed) {
  kiln_backward_options wanted{};
  const auto create = [&] { const BackwardPlan backward(options, wanted); };
  options.precision = KILN_DTYPE_E4M3;
  expectRefusal(create, options.head_dim, 257, "head_dim: the backward pass in fp8 takes 1 to 256");
  expectRefusal(create, options.value_dim, 512, "value_dim: the backward pass in fp8 takes");
  options.precision = {};
  expectRefusal(create, wanted.gradients, 32, "gradients: ");
  expectRefusal(create, wanted.gradients, KILN_GRADIENT_BIAS, "bias: its gradient is wanted");
  expectRefusal(create, wanted.gradients, KILN_GRADIENT_SINKS, "sinks: their gradient is wanted");
  options.page_size = 16;
  expectRefusal(create, options.key_layout, KILN_LAYOUT_BLOCK_TABLE,
                "block_table: it is for serving, and has no backward pass");
}

} // namespace
} // namespace kiln::test
