#pragma once

#include "compiler/Frontend/Evaluator.h"

#include <nlohmann/json.hpp>

namespace kiln::frontend {

/// Binds the constants of each kernel of the module `scope`, and emits a function for it at the
/// emitter's insertion point. Returns the constants as they were compiled, defaults included.
nlohmann::json emitKernels(Emitter &e, Evaluator &evaluator, const Scope &scope,
                           llvm::ArrayRef<const ast::Function *> kernels,
                           const nlohmann::json &constants);

} // namespace kiln::frontend
