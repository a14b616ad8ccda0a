// Tests of the simulator itself. Each breaks a correct kernel in one way, and must be caught.

#include <algorithm>
#include <map>

#include "tests/simulator/Checks.h"
#include "tests/simulator/Gpu/Fault.h"
#include "tests/simulator/HostModule.h"
#include "tests/simulator/Sabotage.h"

namespace kiln::simulator {
namespace {

using testing::AllOf;
using testing::AnyOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Sabotage : public Simulated {};

/// Three tickets, so that one block takes two, each with more steps than a ring has slots.
Matmul smallMatmul() { return {384, 64, 320, R"({"BLOCK_N": 64})"}; }

/// The barriers of every ring's slots, as a producer shows them: it waits for an "empty" one, and
/// then tells a "full" one how many bytes to expect.
struct RingBarriers {
  explicit RingBarriers(const Matmul &matmul) {
    std::map<int, uint32_t> lastAwaited;
    const auto watch = [&](const Step &step) {
      if (step.is("try_wait"))
        lastAwaited[step.thread] = step.operands.get(0);
      if (step.is("expect.tx") && std::ranges::count(full, step.operands.get(1)) == 0) {
        empty.push_back(lastAwaited.at(step.thread));
        full.push_back(step.operands.get(1));
      }
      return false;
    };
    EXPECT_EQ(outcome(matmul, watch), "right");
    EXPECT_GE(full.size(), 2U);
  }

  std::vector<uint32_t> full, empty; ///< In order of first use.
};

//===- Missing waits ------------------------------------------------------------------------===//

TEST_F(Sabotage, WgmmaWait) {
  EXPECT_THAT(outcome(smallMatmul(), without("wgmma.wait_group")),
              AnyOf("wrong", HasSubstr("wgmma in flight")));
  EXPECT_THAT(outcome(Backward(128, 128), withoutOne("wgmma.wait_group", 0)), "wrong");
}

TEST_F(Sabotage, WgmmaWaitBeforeARelease) {
  EXPECT_THAT(outcome(smallMatmul(), withoutOne("wgmma.wait_group", 0), Order::Shuffled),
              HasSubstr("a TMA load overwrote"));
}

TEST_F(Sabotage, WaitForAnyFullSlot) {
  const Matmul matmul = smallMatmul();
  for (const uint32_t barrier : RingBarriers(matmul).full)
    EXPECT_THAT(outcome(matmul, withoutAt("try_wait", barrier)),
                HasSubstr("a load is still writing"));
}

/// The two rings are released together, so the wait for the one filled first covers the other.
TEST_F(Sabotage, WaitForAnEmptySlot) {
  const Matmul matmul = smallMatmul();
  const Saboteur sabotage = withoutAt("try_wait", RingBarriers(matmul).empty.at(0));
  for (const Order order : {Order::LowestFirst, Order::HighestFirst, Order::Shuffled})
    EXPECT_THAT(outcome(matmul, sabotage, order),
                AnyOf(HasSubstr("one arrival too many"), HasSubstr("load")));
}

TEST_F(Sabotage, WorkerBarrierBeforeARead) {
  EXPECT_EQ(outcome(Transpose(KILN_DTYPE_F32), withoutOne("sync.aligned.count", 1)), "wrong");
  EXPECT_THAT(outcome(Backward(128, 128), withoutOne("sync.aligned.count", 1)),
              AnyOf("wrong", HasSubstr("while it was still being read")));
}

TEST_F(Sabotage, WorkerBarrierBeforeABufferIsReused) {
  EXPECT_EQ(outcome(Transpose(KILN_DTYPE_F32), withoutOne("sync.aligned.count", 2)), "wrong");
}

TEST_F(Sabotage, BarrierAfterInitialisingMBarriers) {
  EXPECT_THAT(outcome(smallMatmul(), without("sync.aligned.all")), HasSubstr("holds no mbarrier"));
}

TEST_F(Sabotage, BulkStoreWait) {
  const Matmul matmul = smallMatmul();
  EXPECT_THAT(outcome(matmul, withoutOne("bulk.wait.group", 1)),
              HasSubstr("while it was still being read"));
  EXPECT_THAT(outcome(matmul, without("bulk.wait.group")),
              HasSubstr("TMA store is still reading its shared memory"));
}

TEST_F(Sabotage, ProxyFence) {
  EXPECT_THAT(outcome(smallMatmul(), without("fence.proxy")),
              AllOf(HasSubstr("cp.async.bulk.tensor"), HasSubstr("no proxy fence")));
  EXPECT_THAT(outcome(Backward(128, 128), without("fence.proxy")),
              AllOf(HasSubstr("wgmma.mma_async"), HasSubstr("no proxy fence")));
}

TEST_F(Sabotage, ArrivalAndFenceOfGatheredRows) {
  const GatheredSum scattered(7), inRuns(1);
  EXPECT_EQ(outcome(scattered, without("nothing")), "right");
  EXPECT_THAT(outcome(scattered, without("fence.proxy")), HasSubstr("no proxy fence"));
  EXPECT_THAT(outcome(scattered, without("cp.async.mbarrier")), HasSubstr("still writing"));
  EXPECT_EQ(outcome(inRuns, without("cp.async.mbarrier")), "right");
}

//===- Deadlocks ----------------------------------------------------------------------------===//

TEST_F(Sabotage, ReleaseOfAnySlot) {
  const Matmul matmul = smallMatmul();
  for (const uint32_t barrier : RingBarriers(matmul).empty)
    EXPECT_THAT(outcome(matmul, withoutAt("mbarrier.arrive.shared", barrier)),
                AllOf(HasSubstr("deadlock"),
                      HasSubstr(fmt::format("waits for the mbarrier at shared offset {}, whose "
                                            "phase 0 lacks 8 of 8 arrivals",
                                            barrier - SharedMemory::kBase))));
}

TEST_F(Sabotage, ExpectedBytes) {
  EXPECT_THAT(outcome(smallMatmul(), adding("expect.tx", 2, 16)),
              AllOf(HasSubstr("deadlock"), HasSubstr("lacks 0 of 1 arrivals and 16 bytes")));
}

TEST_F(Sabotage, PassingOfATurn) {
  EXPECT_THAT(outcome(Matmul(128, 64, 128, R"({"BLOCK_N": 64})", R"({"turns": true})"),
                      without("bar.arrive")),
              ContainsRegex("deadlock.*warps 4, 5, 6, 7 wait for named barrier [0-9]+, which has "
                            "128 of 256 threads"));
}

TEST_F(Sabotage, ReleaseOfRegisters) {
  EXPECT_THAT(outcome(smallMatmul(), without("setmaxnreg.dec")),
              AllOf(HasSubstr("deadlock"), HasSubstr("wait for registers")));
}

//===- Bad operands -------------------------------------------------------------------------===//

TEST_F(Sabotage, Coordinates) {
  const Matmul matmul = smallMatmul();
  EXPECT_THAT(outcome(matmul, adding("bulk_group", 2, -1)), HasSubstr("negative coordinate"));
  EXPECT_THAT(outcome(matmul, adding("bulk_group", 1, 1)), HasSubstr("not a multiple of 16 bytes"));
  EXPECT_THAT(outcome(matmul, adding("g2s", 3, 1)), HasSubstr("not a multiple of 16 bytes"));
  EXPECT_EQ(outcome(matmul, adding("g2s", 4, -1)), "wrong");
}

TEST_F(Sabotage, Addresses) {
  EXPECT_THAT(outcome(smallMatmul(), adding("stmatrix", 0, 1 << 18)),
              HasSubstr("lie outside the block's"));
  EXPECT_THAT(outcome(smallMatmul(), adding("stmatrix", 0, 8)), HasSubstr("not aligned to 16"));
  EXPECT_THAT(outcome(Backward(128, 128), adding("st.global", 0, 8)),
              HasSubstr("outside every allocation"));
}

TEST_F(Sabotage, TensorMaps) {
  const auto expectRefusal = [](const std::function<void(TensorMap &)> &spoil, const char *cause) {
    alignas(64) std::array<std::byte, 128> place{};
    TensorMap map{.rank = 2,
                  .elementBytes = 2,
                  .swizzleBytes = 128,
                  .box = {64, 8},
                  .extents = {64, 8},
                  .strides = {0, 128}};
    map.encode(place.data());
    spoil(map);
    EXPECT_THAT([&] { map.encode(place.data()); }, ThrowsMessage<Fault>(HasSubstr(cause)));
  };
  expectRefusal([](TensorMap &map) { map.data = 8; }, "aligned to 16");
  expectRefusal([](TensorMap &map) { map.extents[1] = 0; }, "extent 0");
  expectRefusal([](TensorMap &map) { map.strides[1] = 136; }, "stride 136");
  expectRefusal([](TensorMap &map) { map.box[1] = 257; }, "side 257");
  expectRefusal([](TensorMap &map) { map.box[0] = 128; }, "fit its swizzle");
}

TEST_F(Sabotage, InstructionWithNoModel) {
  const auto expectRefusal = [](const std::string &call, const char *name) {
    const std::string ir = "declare void @llvm.nvvm.membar.gl()\n"
                           "define ptx_kernel void @k(ptr byval(i64) %0) {" +
                           call + " ret void }";
    EXPECT_THAT(
        [&] {
          GlobalMemory memory;
          const HostModule module(ir, memory);
        },
        ThrowsMessage<Fault>(AllOf(HasSubstr("no model"), HasSubstr(name))));
  };
  expectRefusal("call void @llvm.nvvm.membar.gl()", "llvm.nvvm.membar.gl");
  expectRefusal(R"(call void asm "nanosleep.u32 $0;", "r"(i32 1))", "nanosleep.u32");
}

} // namespace
} // namespace kiln::simulator
