// A thread's values, and the plain operations on them that every GPU has.
#pragma once

#include "compiler/Support/Int.h"

namespace kiln::lanes {

using Registers = llvm::SmallVector<mlir::Value>;

// LLVM numbers these address spaces alike for NVIDIA and AMD.
constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;

/// LLVM has no fp8, so its bits are held as i8.
mlir::Type heldAs(mlir::Type element);

/// Two values as one integer of twice the width, and back.
/// `pack` undoes `unpack` without emitting anything.
mlir::Value pack(mlir::ImplicitLocOpBuilder &b, mlir::Value low, mlir::Value high);
Registers unpack(mlir::ImplicitLocOpBuilder &b, mlir::Value pair, mlir::Type element);
/// The same for any power of two of them.
mlir::Value packAll(mlir::ImplicitLocOpBuilder &b, mlir::ValueRange elements);
Registers unpackAll(mlir::ImplicitLocOpBuilder &b, mlir::Value packed, mlir::Type element);

/// To f32. A bf16 that was unpacked comes straight from its pair, and takes no register of its own.
mlir::Value widenInPair(mlir::ImplicitLocOpBuilder &b, mlir::Value number);

/// Applies `move`, which takes 32 bits to another lane, to a value of 1, 32 or 64.
mlir::Value byWords(mlir::ImplicitLocOpBuilder &b, mlir::Value value,
                    llvm::function_ref<mlir::Value(mlir::Value)> move);

/// Shared addresses are 32-bit integers.
mlir::Value sharedPointer(mlir::ImplicitLocOpBuilder &b, Int address);
mlir::Value loadShared(mlir::ImplicitLocOpBuilder &b, mlir::Type type, Int address);
void storeShared(mlir::ImplicitLocOpBuilder &b, mlir::Value value, Int address);

} // namespace kiln::lanes
