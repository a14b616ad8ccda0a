#pragma once

#include <memory>
#include <string>

#include "mlir/IR/BuiltinOps.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace kiln {

/// The way from the LLVM dialect to one machine's code. What fails here is a fault of the compiler,
/// not of the kernel, and throws.
class BackEnd {
public:
  /// `passes` are LLVM's, in the syntax of `opt`.
  BackEnd(const llvm::Triple &triple, llvm::StringRef processor, llvm::StringRef features,
          llvm::StringRef passes);

  /// The optimised LLVM IR of `module`. It lives in this back end's context.
  std::unique_ptr<llvm::Module> translate(mlir::ModuleOp module);

  std::string emit(llvm::Module &module, llvm::CodeGenFileType type);

private:
  void optimize(llvm::Module &module);

  llvm::LLVMContext context;
  std::unique_ptr<llvm::TargetMachine> machine;
  std::string passes;
};

/// The description of a back end that is linked in.
const llvm::Target &lookUpTarget(const llvm::Triple &triple);

} // namespace kiln
