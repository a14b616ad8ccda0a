#pragma once

#include <cstdint>

#include "mlir/IR/BuiltinOps.h"

namespace kiln {

/// The targets that share a lowering.
enum class Architecture : uint8_t {
  Cpu,    ///< The processor that the compiler runs on.
  Hopper, ///< TMA and wgmma, with warps in roles.
  Ampere, ///< cp.async and mma.sync, with warps in lockstep. Later GPUs run these too.
  Cdna,   ///< MFMA, with waves in lockstep.
};

enum class Fp8Format : uint8_t { None, Ocp, Fnuz };

struct Target {
  static llvm::ArrayRef<Target> all();
  /// Null if there is none.
  static const Target *named(llvm::StringRef name);
  /// That of the module around `op`.
  static const Target &of(mlir::Operation *op);
  void mark(mlir::ModuleOp module) const;

  int lanes() const { return architecture == Architecture::Cdna ? 64 : 32; }

  llvm::StringLiteral name;
  Architecture architecture;
  Fp8Format fp8;
  int sharedKiB = 0;  ///< The most that a block can have.
  int ptxVersion = 0; ///< The oldest that has all that Kiln uses, times ten.
};

} // namespace kiln
