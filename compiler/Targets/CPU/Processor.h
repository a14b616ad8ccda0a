#pragma once

#include <string>

#include "mlir/IR/BuiltinOps.h"

namespace kiln::cpu {

constexpr llvm::StringLiteral kTriple = "x86_64-unknown-linux-gnu";

/// What the lowering needs to know of the processor that the code will run on.
struct Processor {
  /// The one that the `cpu.processor` attribute of the module around `op` names, or the host's.
  static Processor of(mlir::Operation *op);

  std::string name; ///< This and the next are in LLVM's spelling.
  std::string features;
  int lanes = 0;     ///< How many f32 a vector register holds.
  int registers = 0; ///< How many of those there are.
  bool hasFma = false;
  bool hasFloor = false;
  bool hasBf16Dot = false; ///< It takes subnormal numbers, and gives them, as zero.
};

/// Has `module` compiled for a processor such as "x86-64-v3", or reports that there is none.
mlir::LogicalResult setProcessor(mlir::ModuleOp module, llvm::StringRef name);

/// Reports a host that cannot run code for `kTriple`.
mlir::LogicalResult checkHost(mlir::ModuleOp module, llvm::StringRef hostTriple);

} // namespace kiln::cpu
