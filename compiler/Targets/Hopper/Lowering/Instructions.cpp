#include "compiler/Targets/Hopper/Lowering/Instructions.h"

#include "compiler/Dialect/Pipe/Pipe.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace kiln::hopper {

Registers pin(ImplicitLocOpBuilder &b, ValueRange values, ValueRange held) {
  return inlinePtx(b, "", {.updates = values, .reads = held});
}

//===- Memory -------------------------------------------------------------------------------===//

void startChunkLoad(ImplicitLocOpBuilder &b, Int shared, Int global, Int blank) {
  inlinePtx(b, "cp.async.cg.shared.global [$0], [$1], 16, $2;", {.reads = {shared, global, blank}});
}

void holdForChunkLoads(ImplicitLocOpBuilder &b, Int barrier) {
  inlinePtx(b, "cp.async.mbarrier.arrive.shared::cta.b64 [$0];", {.reads = Value(barrier)});
}

Registers loadSharedChunk(ImplicitLocOpBuilder &b, Int address) {
  SmallVector<Type> words(4, b.getI32Type());
  return inlinePtx(b, "ld.shared.v4.u32 {$0, $1, $2, $3}, [$4];",
                   {.writes = words, .reads = Value(address)});
}

void storeSharedChunk(ImplicitLocOpBuilder &b, Int address, ValueRange words) {
  Registers reads{address};
  llvm::append_range(reads, words);
  inlinePtx(b, "st.shared.v4.u32 [$0], {$1, $2, $3, $4};", {.reads = reads});
}

void storeMatrices(ImplicitLocOpBuilder &b, Int address, ValueRange words) {
  NVVM::StMatrixOp::create(b, sharedPointer(b, address), words, NVVM::MMALayout::row,
                           NVVM::LdStMatrixShapeAttr::get(b.getContext(), 8, 8),
                           NVVM::LdStMatrixEltType::B16);
}

void storeChunk(ImplicitLocOpBuilder &b, Int global, Int shared, Int active) {
  Registers reads{active, global};
  llvm::append_range(reads, loadSharedChunk(b, shared));
  inlinePtx(b, "@$0 st.global.v4.u32 [$1], {$2, $3, $4, $5};", {.reads = reads});
}

//===- Synchronisation ----------------------------------------------------------------------===//

void awaitPhase(ImplicitLocOpBuilder &b, Int barrier, Int parity) {
  inlinePtx(b,
            "{ .reg .pred done; retry: mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1; "
            "@!done bra retry; }",
            {.reads = {barrier, parity}});
}

void arrive(ImplicitLocOpBuilder &b, Int barrier) {
  NVVM::SyncWarpOp::create(b, Int(b, -1));
  arriveByOneLane(b, barrier);
}

void arriveByOneLane(ImplicitLocOpBuilder &b, Int barrier) {
  inlinePtx(b, "@$0 mbarrier.arrive.shared::cta.b64 _, [$1];", {.reads = {elect(b), barrier}});
}

void fenceAsyncProxy(ImplicitLocOpBuilder &b) {
  NVVM::FenceProxyOp::create(
      b, NVVM::ProxyKind::async_shared,
      NVVM::SharedSpaceAttr::get(b.getContext(), NVVM::SharedSpace::shared_cta));
}

void fenceGlobalProxy(ImplicitLocOpBuilder &b) {
  NVVM::FenceProxyOp::create(b, NVVM::ProxyKind::async_global, nullptr);
}

//===- Within a warp ------------------------------------------------------------------------===//

Int elect(ImplicitLocOpBuilder &b) {
  return {b, NVVM::ElectSyncOp::create(b, b.getI1Type(), Value())};
}

Int freshLane(ImplicitLocOpBuilder &b) {
  Type word = b.getI32Type();
  Int lane(b, inlinePtx(b, "mov.u32 $0, %laneid;", {.writes = word})[0]);
  return Int(b, readLane(b, lane, lane)) & 31;
}

Int freshWarp(ImplicitLocOpBuilder &b) {
  Type word = b.getI32Type();
  Int thread(b, inlinePtx(b, "mov.u32 $0, %tid.x;", {.writes = word})[0]);
  return {b, readLane(b, thread / pipe::kWarpThreads, Int(b, 0))};
}

} // namespace kiln::hopper
