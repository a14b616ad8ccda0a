#include <gtest/gtest.h>

#include "compiler/Targets/CPU/Processor.h"
#include "mlir/IR/Diagnostics.h"

namespace kiln {
namespace {

TEST(Host, MustBeX86) {
  mlir::MLIRContext context;
  mlir::OwningOpRef module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  std::string message;
  mlir::ScopedDiagnosticHandler handler(&context,
                                        [&](mlir::Diagnostic &error) { message = error.str(); });
  EXPECT_TRUE(succeeded(cpu::checkHost(*module, "x86_64-pc-linux-gnu")));
  EXPECT_TRUE(failed(cpu::checkHost(*module, "aarch64-unknown-linux-gnu")));
  EXPECT_EQ(message, "the target cpu needs an x86-64 processor, and this host's is aarch64");
}

} // namespace
} // namespace kiln
