// The targets whose warps have no roles: kernels as they are, and broken on purpose.

#include "tests/simulator/Checks.h"
#include "tests/simulator/Gpu/Mfma.h"
#include "tests/simulator/Sabotage.h"

namespace kiln::simulator {
namespace {

using testing::AnyOf;
using testing::FieldsAre;
using testing::HasSubstr;

class Lockstep : public Simulated, public testing::WithParamInterface<const char *> {
  void SetUp() override {
    Simulated::SetUp();
    useChip(GetParam());
  }
};

Matmul raggedMatmul(const char *schedule = nullptr) {
  return {300, 70, 200, R"({"BLOCK_N": 64})", schedule};
}

constexpr const char *kShallow = R"({"rings": {"a": 1, "b": 1}})";

TEST_P(Lockstep, KernelsAreRightInEveryOrder) {
  expectRight(Matmul(130, 259, 67));
  expectRight(Matmul(5, 7, 0));
  expectRight(raggedMatmul(kShallow));
  expectRight(raggedMatmul(R"({"rings": {"a": 2, "b": 1}, "warpgroups": 1})"));
  expectRight(raggedMatmul(R"({"rings": {"a": 1, "b": 2}, "strided_tickets": true})"));
  expectRight(Matmul(130, 200, 104, R"({"BLOCK_N": 96, "BLOCK_K": 32})"));
  expectRight(GatheredSum(7));
  expectRight(Transpose(KILN_DTYPE_F16));
}

void expectResidentProduct(const char *constants, const Array &x, const Array &w,
                           const Array &expected) {
  const Tensor out = Tensor::like(KILN_DTYPE_F32, expected);
  TestKernel("tests/kernels/resident.tile", constants)(Tensor(KILN_DTYPE_F32, x),
                                                       Tensor(KILN_DTYPE_BF16, w), out);
  EXPECT_TRUE(out.equals(expected));
}

TEST_P(Lockstep, ATileOutlivesTheTickets) {
  const Array x = Array::random({64 * 20, 64}, 3), w = Array::random({64, 64}, 3);
  expectResidentProduct("{}", x, w, product(x, w));
}

TEST_P(Lockstep, ADotsResultIsTransposed) {
  const Array x = Array::random({200, 64}, 3), w = Array::random({64, 64}, 3);
  expectResidentProduct(R"({"TRANSPOSED": true})", x, w, transposed(product(x, w)));
}

/// Each thread's first two are before the loop, where the first ticket has nothing to wait for.
TEST_P(Lockstep, EveryBarrierInALoopIsNeeded) {
  const Matmul matmul = raggedMatmul(kShallow);
  for (const int nth : {2, 3, 4, 5})
    EXPECT_THAT(outcome(matmul, withoutOne("barrier", nth)),
                AnyOf("wrong", HasSubstr("still writing")))
        << nth;
}

INSTANTIATE_TEST_SUITE_P(, Lockstep, testing::Values("sm_80", "gfx942", "gfx950"),
                         [](const auto &info) { return info.param; });

class Ampere : public Simulated {};

TEST_F(Ampere, MissingWaitForACopy) {
  useChip("sm_80");
  EXPECT_THAT(outcome(raggedMatmul(), without("cp.async.wait_all")), HasSubstr("still writing"));
}

class Mfma : public Simulated {};

/// Each as AMD's Matrix Instruction Calculator 1.3.2 prints it.
TEST_F(Mfma, LayoutIsAmds) {
  EXPECT_THAT(mfma::factorAt(5, 14, 16), FieldsAre(53, 2)); // A[5][14] = v1{53}.[15:0]
  EXPECT_THAT(mfma::factorAt(9, 7, 16), FieldsAre(25, 3));  // B[7][9] = v1{25}.[31:16]
  EXPECT_THAT(mfma::factorAt(3, 13, 32), FieldsAre(19, 5)); // A[3][13] = v1{19}.[15:8]
  EXPECT_THAT(mfma::factorAt(2, 30, 32), FieldsAre(50, 6)); // B[30][2] = v1{50}.[23:16]
  EXPECT_THAT(mfma::sumAt(6, 11), FieldsAre(27, 2));        // D[6][11] = v2{27}
}

TEST_F(Mfma, BrokenLayoutIsWrong) {
  useChip("gfx942");
  const auto swapping = [](int operand, size_t bytes) {
    return [=](const Step &step) {
      if (auto *items = static_cast<std::byte *>(step.operands.at(operand)); step.is("mfma"))
        std::swap_ranges(items, items + bytes, items + bytes);
      return false;
    };
  };
  const Matmul matmul = raggedMatmul();
  EXPECT_EQ(outcome(matmul, without("nothing")), "right");
  EXPECT_EQ(outcome(matmul, swapping(1, 2)), "wrong");
  EXPECT_EQ(outcome(matmul, swapping(2, 2)), "wrong");
  EXPECT_EQ(outcome(matmul, swapping(3, 4)), "wrong");
}

} // namespace
} // namespace kiln::simulator
