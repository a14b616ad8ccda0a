#pragma once

#include <memory>

#include "compiler/Lanes/Machine.h"

namespace kiln::amd {

/// ROCDL, for waves of 64 lanes.
std::unique_ptr<lanes::Machine> makeMachine(mlir::ImplicitLocOpBuilder &b);

/// There are no predicates, so what only some lanes do is a branch.
void onlyIf(mlir::ImplicitLocOpBuilder &b, Int active, llvm::function_ref<void()> body);

} // namespace kiln::amd
