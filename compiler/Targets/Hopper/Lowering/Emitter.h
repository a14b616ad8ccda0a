#pragma once

#include "compiler/Lanes/Emitter.h"
#include "compiler/Targets/Hopper/Hardware.h"
#include "compiler/Targets/Hopper/Lowering/Instructions.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/SaveAndRestore.h"

namespace kiln::hopper {

/// The producers' warpgroup comes first, so its warps are < 0. The other values become:
///
///     a slot           its address, and that of its "empty" barrier
///     a channel        a pointer to this thread's cursor in it
///     a pending dot    its accumulator, then the registers that it is still reading
class Emitter final : public lanes::Emitter {
public:
  Emitter(PtxMachine &machine, mlir::func::FuncOp kernel)
      : lanes::Emitter(machine, kernel, pipe::kWarpgroupWarps), split(kernel) {
    launch.threads += pipe::countOf(kernel, pipe::kLateWarpgroupsAttr) * pipe::kWarpgroupThreads;
    launch.sharesMultiprocessor = pipe::residentsOf(kernel) > 1;
    function->setAttr(mlir::NVVM::NVVMDialect::getMinctasmAttrName(),
                      b.getI32IntegerAttr(pipe::residentsOf(kernel)));
  }

  Int warpgroup() const { return digitOf({warpgroups, pipe::kWarpgroupThreads}); }
  /// Which of the `split`'s parts are this warpgroup's.
  Int partDown() const { return split.across > 1 ? constant(0) : warpgroup(); }
  Int partAcross() const { return split.across > 1 ? warpgroup() : constant(0); }

  Split split;
  int warpsBefore = pipe::kWarpgroupWarps; ///< Those of other roles, which `warp` does not count.

private:
  void lowerOp(mlir::Operation *op) override;
};

/// While it lives, what is emitted goes by a `freshLane` and a `freshWarp`.
struct FreshThread {
  explicit FreshThread(Emitter &e)
      : lane(e.lane, freshLane(e.b)), warp(e.warp, freshWarp(e.b) - e.warpsBefore) {}

  llvm::SaveAndRestore<Int> lane, warp;
};

// RowCopies.cpp
/// These have a warp copy `tile` to the buffer at `address`, and return when it can be read there.
void copyRowsIn(Emitter &e, const tile::Access &from, mlir::RankedTensorType tile, Int address);
void copyElementsIn(Emitter &e, const tile::Access &from, mlir::RankedTensorType tile, Int address);
void copyVectorIn(Emitter &e, const tile::Access &from, mlir::RankedTensorType tile, Int address);
/// As `copyRowsIn`, but it returns at once, and `barrier` waits. A dot must fence before it reads.
void startRowsIn(Emitter &e, const tile::Access &from, mlir::RankedTensorType tile, Int address,
                 Int barrier, llvm::function_ref<void()> awaitRoom);
/// Has a warp `addOrStore` each element of the tile at `address`.
void addElementsOut(Emitter &e, const tile::Access &to, mlir::RankedTensorType tile, Int address,
                    Int isFirst);
/// Has a warp copy the 16 rows at `address` to where `rows`, its two in each thread, start, from
/// the access's `column`th on.
void copyRowsOut(Emitter &e, const tile::Access &to, llvm::ArrayRef<Place> rows, int column,
                 SharedFormat buffer, Int address);

// SharedMemory.cpp
void lower(Emitter &e, pipe::ShareOp op);
void lower(Emitter &e, pipe::ReadOp op);
void lower(Emitter &e, pipe::PeekOp op);
/// Writes this thread's part of `tile` to the buffer at `address`.
void storeTile(Emitter &e, mlir::Value tile, Int address);

/// A warp holds a tile in strips of 16 rows, one for each wgmma. This is where each strip starts.
llvm::SmallVector<Int> stripRows(Emitter &e, mlir::RankedTensorType tile);

/// Stores `columns` of a warp's `strip`th 16 rows of `tile`, at `row` of the buffer at `address`.
/// They start at column `skip`: 0, or for 16 bits a multiple of their count, within one panel.
void storeStrip(Emitter &e, mlir::Value tile, int strip, llvm::iota_range<int> columns,
                SharedFormat buffer, Int address, Int row, Int skip);

// Relays.cpp
/// Has a warp write its `part` of what a staged tile becomes, as `pipe.relay` describes it.
void relayTile(Emitter &e, pipe::RingOp ring, Int from, Int to, int part);

// Tma.cpp
void lower(Emitter &e, pipe::BulkStoreOp op);
/// Whether `op` is a fill of picked rows, whose warp does not wait for them to arrive.
bool isStreamedGather(mlir::Operation *op);
/// Starts a fill's tile on its way to the L2 cache, if it is one that TMA is sure to copy.
void prefetch(Emitter &e, pipe::FillOp op);
/// Copies a fill's tile to `address`, and arrives at `barrier` once it is there. It writes only
/// after `awaitRoom`.
void fillSlot(Emitter &e, pipe::FillOp op, Int address, Int barrier,
              llvm::function_ref<void()> awaitRoom);
/// Adds the tile at `address` to a pour's view, or stores it, and returns once that is done. It may
/// `release` the tile before then.
void pourSlot(Emitter &e, pipe::PourOp op, Int address, llvm::function_ref<void()> release);

// Channels.cpp
void lower(Emitter &e, pipe::RingOp op);
void lower(Emitter &e, pipe::FillOp op);
void lower(Emitter &e, pipe::PutOp op);
void lower(Emitter &e, pipe::PourOp op);
void lower(Emitter &e, pipe::RelayOp op);
void lower(Emitter &e, pipe::AcquireOp op);
void lower(Emitter &e, pipe::ReleaseOp op);
void lower(Emitter &e, pipe::MailboxOp op);
void lower(Emitter &e, pipe::SendOp op);
void lower(Emitter &e, pipe::ReceiveOp op);
void lower(Emitter &e, pipe::RecallOp op);
void lower(Emitter &e, pipe::ReplyOp op);
void lower(Emitter &e, pipe::DrainOp op);

// Roles.cpp
void lowerRoles(Emitter &e, mlir::func::FuncOp kernel);
void lower(Emitter &e, pipe::NextTicketOp op);
void lower(Emitter &e, pipe::OwnRowsOp op);
void lower(Emitter &e, pipe::BarrierOp op);
void lower(Emitter &e, pipe::TakeTurnOp op);
void lower(Emitter &e, pipe::PassTurnOp op);

// Wgmma.cpp
void lower(Emitter &e, pipe::MmaOp op);
void lower(Emitter &e, pipe::AwaitOp op);

/// `operandOf` for this warpgroup's part of a tile.
Registers operandAt(Emitter &e, mlir::Value tile, int strip, int column);
/// All of a left operand that is in registers, in the order of its instructions.
Registers leftOperandOf(Emitter &e, pipe::MmaOp op);

// Decoys.cpp
/// Has `words` computed before anything that follows.
void finishHere(Emitter &e, mlir::ValueRange words);
/// ptxas lifts a `wait` above the exponentials before it, which then cannot run under the dot. This
/// keeps as many above it as the schedule asks.
void giveHeadStart(Emitter &e, pipe::AwaitOp op, mlir::Operation *wait);
/// Uses, after `control`, the left operands that its loops take from registers set before it. If
/// only wgmma reads them, ptxas (12.8 to 13.5) may put other values there within the loop.
void keepLeftOperands(Emitter &e, mlir::Operation *control);

} // namespace kiln::hopper
