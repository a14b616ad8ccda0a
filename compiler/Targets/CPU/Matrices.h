// The two operations that work on whole blocks of registers rather than on one vector at a time.
#pragma once

#include <optional>

#include "compiler/Targets/CPU/Buffer.h"
#include "compiler/Targets/CPU/Processor.h"

namespace kiln::cpu {

/// `result = lhs @ rhs + addend`, all in f32.
void emitDot(mlir::ImplicitLocOpBuilder &b, const Processor &processor, const Buffer &lhs,
             const Buffer &rhs, const std::optional<Buffer> &addend, const Buffer &result);

void emitTranspose(mlir::ImplicitLocOpBuilder &b, int lanes, const Buffer &source,
                   const Buffer &result);

} // namespace kiln::cpu
