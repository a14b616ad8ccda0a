#include "compiler/Codegen/BackEnd.h"

#include <stdexcept>

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/ROCDL/ROCDLToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"

namespace kiln {

const llvm::Target &lookUpTarget(const llvm::Triple &triple) {
  llvm::InitializeAllTargetInfos();
  llvm::InitializeAllTargets();
  llvm::InitializeAllTargetMCs();
  llvm::InitializeAllAsmPrinters();
  std::string error;
  const llvm::Target *target = llvm::TargetRegistry::lookupTarget(triple, error);
  if (!target)
    throw std::runtime_error(error);
  return *target;
}

BackEnd::BackEnd(const llvm::Triple &triple, llvm::StringRef processor, llvm::StringRef features,
                 llvm::StringRef passes)
    : passes(passes) {
  llvm::TargetOptions options;
  // Only `llvm.fmuladd` may be fused: a multiply and an add in the source round twice.
  options.AllowFPOpFusion = llvm::FPOpFusion::Standard;
  machine.reset(lookUpTarget(triple).createTargetMachine(triple, processor, features, options,
                                                         llvm::Reloc::PIC_));
}

std::unique_ptr<llvm::Module> BackEnd::translate(mlir::ModuleOp module) {
  using mlir::LLVM::LLVMDialect;
  mlir::MLIRContext &source = *module.getContext();
  mlir::registerBuiltinDialectTranslation(source);
  mlir::registerLLVMDialectTranslation(source);
  mlir::registerNVVMDialectTranslation(source);
  mlir::registerROCDLDialectTranslation(source);

  mlir::Builder b(&source);
  module->setAttr(LLVMDialect::getTargetTripleAttrName(),
                  b.getStringAttr(machine->getTargetTriple().str()));
  module->setAttr(LLVMDialect::getDataLayoutAttrName(),
                  b.getStringAttr(machine->createDataLayout().getStringRepresentation()));
  std::unique_ptr<llvm::Module> result = mlir::translateModuleToLLVMIR(module, context, "kernel");
  if (!result)
    throw std::runtime_error("the passes left something that LLVM IR cannot express");
  optimize(*result);
  return result;
}

void BackEnd::optimize(llvm::Module &module) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager calls;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(machine.get());
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(calls);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, calls, modules);

  llvm::ModulePassManager pipeline;
  if (llvm::Error error = builder.parsePassPipeline(pipeline, passes))
    throw std::runtime_error(llvm::toString(std::move(error)));
  pipeline.run(module, modules);
}

std::string BackEnd::emit(llvm::Module &module, llvm::CodeGenFileType type) {
  llvm::SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager pipeline;
  if (machine->addPassesToEmitFile(pipeline, stream, nullptr, type))
    throw std::runtime_error("LLVM cannot write this kind of file for this target");
  pipeline.run(module);
  return std::string(code);
}

} // namespace kiln
