// Parts of tiles, and tiles that are made of parts.
#pragma once

#include "compiler/Frontend/Emitter.h"

namespace kiln::frontend {

/// `tile[indices]`, where each is a constant integer, or a slice with constant bounds.
Object sliceOf(Emitter &e, mlir::Value tile, llvm::ArrayRef<Object> indices);

/// A vector as one row, if `axis` is 0, or as one column.
mlir::Value expanded(Emitter &e, mlir::Value vector, uint32_t axis);

/// The builtin `concatenate`.
Object concatenate(Emitter &e, const Objects &args);

mlir::Value runningSums(Emitter &e, mlir::Value matrix, uint32_t axis, bool reverse);

} // namespace kiln::frontend
