// The PTX instructions that only Hopper's lowering uses.
#pragma once

#include "compiler/Targets/Nvidia/Machine.h"

namespace kiln::hopper {

using namespace lanes;
using namespace nvidia;

/// An empty statement through which `values` pass, so that LLVM computes them before it and uses
/// them after it. `held` stays alive until then.
Registers pin(mlir::ImplicitLocOpBuilder &b, mlir::ValueRange values, mlir::ValueRange held = {});

/// Starts to copy 16 bytes to shared memory. If `blank`, it reads nothing and writes zeros.
void startChunkLoad(mlir::ImplicitLocOpBuilder &b, Int shared, Int global, Int blank);
/// Keeps the barrier's phase from ending until this thread's chunks have landed.
void holdForChunkLoads(mlir::ImplicitLocOpBuilder &b, Int barrier);
/// 16 bytes, as four words.
Registers loadSharedChunk(mlir::ImplicitLocOpBuilder &b, Int address);
void storeSharedChunk(mlir::ImplicitLocOpBuilder &b, Int address, mlir::ValueRange words);
/// Four matrices of 8 rows of 16 bytes. Each lane gives the address of one row.
void storeMatrices(mlir::ImplicitLocOpBuilder &b, Int address, mlir::ValueRange words);
/// Copies 16 bytes from shared memory.
void storeChunk(mlir::ImplicitLocOpBuilder &b, Int global, Int shared, Int active);

/// Waits until the mbarrier's phase of this parity has ended. A new one passes parity 1.
void awaitPhase(mlir::ImplicitLocOpBuilder &b, Int barrier, Int parity);
/// One arrival for the whole warp, after all that its lanes have read and written.
void arrive(mlir::ImplicitLocOpBuilder &b, Int barrier);
/// The same with no warp barrier, so it is ordered after the elected lane's accesses alone.
void arriveByOneLane(mlir::ImplicitLocOpBuilder &b, Int barrier);

/// Lets wgmma and TMA see this thread's writes to shared memory.
void fenceAsyncProxy(mlir::ImplicitLocOpBuilder &b);
/// Orders what this thread does in global memory with what TMA does there for it.
void fenceGlobalProxy(mlir::ImplicitLocOpBuilder &b);

/// True in one lane of the warp, which it brings together. It does not order memory.
Int elect(mlir::ImplicitLocOpBuilder &b);
/// The lane's number, by a way that ptxas will not move. It would otherwise compute all that
/// follows from it at the kernel's start, and hold that in registers throughout.
Int freshLane(mlir::ImplicitLocOpBuilder &b);
/// Likewise the warp's, within the block.
Int freshWarp(mlir::ImplicitLocOpBuilder &b);

} // namespace kiln::hopper
