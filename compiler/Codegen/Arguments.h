// The argument block of cache/Image.h, as the compiler sees it: its layout, the loads that a kernel
// makes from it, and the note through which a lowering tells the driver how to launch its result.
#pragma once

#include "cache/Image.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace kiln {

/// Lays out the block of a tile kernel: its parameters in order, then the ticket counter's address.
Kernel describeKernel(mlir::func::FuncOp function);

/// Makes room at the end of the block, and returns the offset of that room.
int reserveArgument(Kernel &kernel, int bytes, int alignment);

/// Keeps `kernel` on a lowered function, where the driver finds it.
void recordLaunch(mlir::Operation *function, const Kernel &kernel);
std::optional<Kernel> recordedLaunch(mlir::Operation *function);

/// Emits LLVM-dialect loads from a block, wherever the builder stands at the time.
class ArgumentReader {
public:
  /// `block` is an `!llvm.ptr`. The addresses that it holds point into `addressSpace`.
  ArgumentReader(mlir::ImplicitLocOpBuilder &b, mlir::Value block, unsigned addressSpace = 0)
      : b(b), block(block), addressSpace(addressSpace) {}

  mlir::Value scalar(const Parameter &scalar, mlir::Type type) const;
  mlir::Value data(const Parameter &view) const;
  mlir::Value extent(const Parameter &view, int axis) const; ///< An i32.
  mlir::Value stride(const Parameter &view, int axis) const; ///< An i64, in elements.
  mlir::Value ticketCounter(const Kernel &kernel) const;

  /// The address of a byte of the block itself, such as the first of a tensor map.
  mlir::Value addressOf(int offset) const;

private:
  mlir::Value load(mlir::Type type, int offset) const;
  mlir::Value loadPointer(int offset) const;

  mlir::ImplicitLocOpBuilder &b;
  mlir::Value block;
  unsigned addressSpace;
};

} // namespace kiln
