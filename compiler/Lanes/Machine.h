#pragma once

#include "compiler/Lanes/Registers.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace kiln::lanes {

/// The instructions that each maker's GPUs have in a form of their own. Global addresses are 64-bit
/// integers.
class Machine {
public:
  Machine(mlir::ImplicitLocOpBuilder &b, int lanes, unsigned privateSpace = 0)
      : b(b), lanes(lanes), privateSpace(privateSpace) {}
  virtual ~Machine() = default;

  /// A function whose one parameter points to the argument block, with the builder at its start.
  virtual mlir::LLVM::LLVMFuncOp beginKernel(llvm::StringRef name) = 0;
  virtual void endKernel(mlir::LLVM::LLVMFuncOp function, int threads, int argumentBytes) = 0;

  virtual Int thread() = 0;
  virtual Int block() = 0;
  virtual Int blocks() = 0;

  /// exp2, log2, tanh or a division, on one element. Null if LLVM's own will do.
  virtual mlir::Value approximate(mlir::Operation *op, mlir::ValueRange operands) = 0;
  /// Both convert two elements: from f32, with saturation; and to f16 or f32.
  virtual Registers roundToFp8(mlir::Type fp8, mlir::Value low, mlir::Value high) = 0;
  virtual Registers widenFp8(mlir::Type fp8, mlir::Value low, mlir::Value high) = 0;
  /// A `tile.round_to_byte` of four elements, into one word. Only a machine that has an instruction
  /// for it meets that op.
  virtual mlir::Value roundToBytes(mlir::ValueRange /*four*/) { llvm_unreachable("expanded"); }
  /// The same word, but LLVM cannot look into how it was made.
  virtual mlir::Value opaque(mlir::Value word) { return word; }

  /// Zero unless `active`.
  virtual mlir::Value load(mlir::Type type, Int address, Int active) = 0;
  virtual void store(mlir::Value value, Int address, Int active) = 0;
  /// Atomically, by add, fadd, max or umin.
  virtual void combine(mlir::LLVM::AtomicBinOp how, mlir::Value value, Int address, Int active) = 0;
  /// Adds one to a counter atomically, and gives what it held.
  virtual Int increment(mlir::Value counter, Int active) = 0;
  /// Adds to an i64 atomically, both releasing and acquiring, and gives what it held.
  virtual Int addInOrder(mlir::Value pointer, Int amount) = 0;
  /// Only reads it, and acquires. That can be much quicker, since nothing is released.
  virtual Int acquire(mlir::Value pointer) { return addInOrder(pointer, {b, 0, 64}); }
  /// LLVM's name for all the threads of the GPU, as the scope of an atomic.
  virtual llvm::StringRef deviceScope() const = 0;

  virtual void syncBlock() = 0;
  virtual void syncWarp() = 0;
  virtual Int anyLane(Int condition) = 0;
  /// The value that lane `lane ^ distance` has.
  virtual mlir::Value exchangeLanes(mlir::Value value, int distance) = 0;
  /// Lane 0's value. The assembler then knows that all lanes agree.
  virtual Int uniform(Int value) = 0;

  mlir::ImplicitLocOpBuilder &b;
  const int lanes;
  const unsigned privateSpace; ///< Where a thread's own variables are.
};

} // namespace kiln::lanes
