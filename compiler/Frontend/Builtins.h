#pragma once

#include "compiler/Frontend/Emitter.h"

namespace kiln::frontend {

/// The names that every module starts with: builtin functions, dtypes and a few constants.
Variables builtinNames(Emitter &b);

/// Whether `callee` is one of the few builtins that take a string.
bool takesText(const Object &callee);

/// Whether `callee` is `replace`, whose parameters depend on its first argument.
bool isReplace(const Object &callee);

/// `base.name`.
Object attributeOf(Emitter &e, const Object &base, llvm::StringRef name);

/// `base[indices]`.
Object subscriptOf(Emitter &e, const Object &base, llvm::ArrayRef<Object> indices);

// Shared by the files that define the builtins.

llvm::ArrayRef<Builtin> crewBuiltins();
llvm::ArrayRef<Builtin> debuggingBuiltins();
llvm::ArrayRef<Builtin> gradientBuiltins();
llvm::ArrayRef<Builtin> mathBuiltins();
llvm::ArrayRef<Builtin> memoryBuiltins();

/// A tuple's items. Any other object stands for a tuple of itself.
llvm::ArrayRef<Object> itemsOf(const Object &object);
llvm::SmallVector<int64_t, 2> shapeArgument(Emitter &e, const Object &object);
mlir::Type dtypeArgument(Emitter &e, const Object &object);
/// Of a tile of that rank, for the builtin `name`.
uint32_t axisArgument(Emitter &e, llvm::StringRef name, const Object &object, size_t rank);
/// The dtype in which elements are reduced.
mlir::Type summingDtype(Emitter &e, mlir::Type dtype);

} // namespace kiln::frontend
