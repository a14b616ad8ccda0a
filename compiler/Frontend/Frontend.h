// The tile language's front end: from source text to the tile dialect. docs/language.md describes
// the language.
#pragma once

#include "cache/Image.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/SourceMgr.h"

namespace kiln::frontend {

/// Gives one `func.func` for each `@kernel` of the request's main module, specialised on the
/// request's constants and with every call inlined. `resolvedConstants` receives those constants,
/// defaults included.
///
/// Adds the request's sources to `sources`, so that a `SourceMgrDiagnosticHandler` can quote them.
/// The first mistake is reported as a diagnostic on `context`, and the result is then null.
mlir::OwningOpRef<mlir::ModuleOp> lower(const Request &request, llvm::SourceMgr &sources,
                                        mlir::MLIRContext &context,
                                        nlohmann::json &resolvedConstants);

} // namespace kiln::frontend
