#pragma once

#include "cache/Image.h"
#include "compiler/Frontend/Evaluator.h"

namespace kiln::frontend {

/// Binds the constants of each kernel of the module `scope`, and emits a function for it at the
/// emitter's insertion point. Sets the image's `constants` and `row`.
void emitKernels(Emitter &e, Evaluator &evaluator, const Scope &scope,
                 llvm::ArrayRef<const ast::Function *> kernels, const Request &request,
                 Image &image);

} // namespace kiln::frontend
