// Any text gives a diagnostic or valid IR.
#include "compiler/Frontend/Frontend.h"

#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Verifier.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  static mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  llvm::SourceMgr sources;
  const mlir::SourceMgrDiagnosticHandler quoting(sources, &context, llvm::nulls());
  const kiln::Request request{
      .module = "fuzzed", .sources = {{"fuzzed", {"fuzzed.tile", {data, size}}}}, .target = "cpu"};
  kiln::Image image;
  const auto module = kiln::frontend::lower(request, sources, context, image);

  const mlir::SourceMgrDiagnosticHandler printing(sources, &context);
  if (module && mlir::failed(mlir::verify(*module)))
    std::abort();
  return 0;
}
