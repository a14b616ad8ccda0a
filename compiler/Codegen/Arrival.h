#pragma once

#include "compiler/Support/Int.h"

namespace kiln {

/// Adds to an i64 atomically, both releasing and acquiring, and gives what it held.
using OrderedAdd = llvm::function_ref<Int(Int amount)>;

/// One thread's `tile.arrive` at the i64 that `pointer` gives: whether it is the last of `count`.
/// `scope` is LLVM's name for all the threads that may arrive.
Int emitArrival(mlir::ImplicitLocOpBuilder &b, mlir::Value pointer, Int count,
                llvm::StringRef scope, OrderedAdd add);

/// Has one thread wait until an i64 has reached `count`, taken as unsigned. `look` reads it and
/// acquires. The thread may `idle` between one look and the next.
void emitWait(mlir::ImplicitLocOpBuilder &b, Int count, llvm::function_ref<Int()> look,
              llvm::function_ref<void()> idle = nullptr);

} // namespace kiln
