// PTX. Instructions that NVVM has no op for, or none that takes a predicate, are inline assembly.
#pragma once

#include "compiler/Dialect/Pipe/Pipe.h"
#include "compiler/Lanes/Machine.h"

namespace kiln::nvidia {

/// In the text, `$0`, `$1`, ... count through the results and then `reads`.
struct PtxOperands {
  mlir::ValueRange updates; ///< Read and written: their new values are the first results.
  mlir::TypeRange writes;
  mlir::ValueRange reads;
  bool pure = false;
};

lanes::Registers inlinePtx(mlir::ImplicitLocOpBuilder &b, llvm::StringRef text,
                           PtxOperands operands);

/// "{$first, ...}": a vector of `count` operands.
std::string operandList(size_t first, size_t count);

mlir::Value readLane(mlir::ImplicitLocOpBuilder &b, mlir::Value value, Int lane);
/// Of the eight bytes of a `pair` of words, the four that the hexadecimal digits of `which` name.
mlir::Value pickBytes(mlir::ImplicitLocOpBuilder &b, mlir::ValueRange pair, Int which);
/// Four matrices of 8 rows of 16 bytes, in shared memory. Each lane gives the address of one row.
lanes::Registers loadMatrices(mlir::ImplicitLocOpBuilder &b, Int address, bool transposed);
/// The cache policy under which the L2 cache drops a load's lines before any others.
mlir::Value evictFirst(mlir::ImplicitLocOpBuilder &b);
/// Waits for all of this thread's `cp.async`.
void awaitChunkLoads(mlir::ImplicitLocOpBuilder &b);

/// The four registers that hold 16 rows of 32 bytes of a tile, from `column` on in a warp's
/// `strip`th 16 rows, in the order that the tensor cores and stmatrix take them. The warp holds
/// `columns` of it.
lanes::Registers operandOf(mlir::ImplicitLocOpBuilder &b, mlir::ValueRange elements, int columns,
                           int strip, int column);

/// `mma.sync`: adds 16 rows of 32 bytes, times 8 columns of as many, to four `sums` in each lane.
lanes::Registers multiplyInWarp(mlir::ImplicitLocOpBuilder &b, mlir::Type leftType,
                                mlir::Type rightType, mlir::ValueRange left, mlir::ValueRange right,
                                mlir::ValueRange sums);

/// These two take sm_90. The next kernel starts once every block has allowed that.
void awaitPreviousKernel(mlir::ImplicitLocOpBuilder &b);
void allowNextKernel(mlir::ImplicitLocOpBuilder &b);

class PtxMachine final : public lanes::Machine {
public:
  explicit PtxMachine(mlir::ImplicitLocOpBuilder &b) : Machine(b, pipe::kWarpThreads) {}

  mlir::LLVM::LLVMFuncOp beginKernel(llvm::StringRef name) override;
  void endKernel(mlir::LLVM::LLVMFuncOp function, int threads, int argumentBytes) override;

  Int thread() override;
  Int block() override;
  Int blocks() override;

  mlir::Value approximate(mlir::Operation *op, mlir::ValueRange operands) override;
  lanes::Registers roundToFp8(mlir::Type fp8, mlir::Value low, mlir::Value high) override;
  lanes::Registers widenFp8(mlir::Type fp8, mlir::Value low, mlir::Value high) override;
  mlir::Value roundToBytes(mlir::ValueRange four) override;
  mlir::Value opaque(mlir::Value word) override;

  mlir::Value load(mlir::Type type, Int address, Int active) override;
  void store(mlir::Value value, Int address, Int active) override;
  void combine(mlir::LLVM::AtomicBinOp how, mlir::Value value, Int address, Int active) override;
  Int increment(mlir::Value counter, Int active) override;
  Int addInOrder(mlir::Value pointer, Int amount) override;
  Int acquire(mlir::Value pointer) override;
  llvm::StringRef deviceScope() const override { return "device"; }

  void syncBlock() override;
  void syncWarp() override;
  Int anyLane(Int condition) override;
  mlir::Value exchangeLanes(mlir::Value value, int distance) override;
  Int uniform(Int value) override;
};

} // namespace kiln::nvidia
