// The tile language's front end: from source text to the tile dialect. docs/language.md describes
// the language.
#pragma once

#include "cache/Image.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/SourceMgr.h"

namespace kiln::frontend {

/// Gives one `func.func` for each `@kernel` of the request's main module, specialised on the
/// constants of the request and of its table's row, and with every call inlined. Sets the image's
/// `constants` and `row`. Each dot has the name that docs/schedules.md gives it, as a `tile.name`.
///
/// Adds the request's sources to `sources`, so that a `SourceMgrDiagnosticHandler` can quote them.
/// The first mistake is reported as a diagnostic on `context`, and the result is then null. One in
/// the table is thrown, as a `SourceError`.
mlir::OwningOpRef<mlir::ModuleOp> lower(const Request &request, llvm::SourceMgr &sources,
                                        mlir::MLIRContext &context, Image &image);

} // namespace kiln::frontend
