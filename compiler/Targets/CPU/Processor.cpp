#include "compiler/Targets/CPU/Processor.h"

#include "compiler/Codegen/BackEnd.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/SubtargetFeature.h"
#include "llvm/TargetParser/X86TargetParser.h"

using namespace mlir;

namespace kiln::cpu {

constexpr llvm::StringLiteral kProcessorAttr = "cpu.processor";

Processor Processor::of(Operation *op) {
  Processor processor;
  Operation *module = isa<ModuleOp>(op) ? op : op->getParentOfType<ModuleOp>();
  if (auto name = module->getAttrOfType<StringAttr>(kProcessorAttr)) {
    processor.name = name.str();
  } else {
    // The name is not enough: a virtual machine may lack features that its model has.
    llvm::SubtargetFeatures features;
    for (const auto &feature : llvm::sys::getHostCPUFeatures())
      features.AddFeature(feature.getKey(), feature.getValue());
    processor.name = llvm::sys::getHostCPUName();
    processor.features = features.getString();
  }

  llvm::Triple triple(kTriple);
  std::unique_ptr<llvm::MCSubtargetInfo> info(
      lookUpTarget(triple).createMCSubtargetInfo(triple, processor.name, processor.features));
  bool hasAvx512 = info->checkFeatures("+avx512f");
  processor.lanes = hasAvx512 ? 16 : info->checkFeatures("+avx") ? 8 : 4;
  processor.registers = hasAvx512 ? 32 : 16;
  processor.hasFma = info->checkFeatures("+fma");
  processor.hasFloor = info->checkFeatures("+sse4.1");
  processor.hasBf16Dot = hasAvx512 && info->checkFeatures("+avx512bf16");
  return processor;
}

LogicalResult setProcessor(ModuleOp module, StringRef name) {
  if (llvm::X86::parseArchX86(name, /*Only64Bit=*/true) == llvm::X86::CK_None)
    return emitError(UnknownLoc::get(module.getContext())) << "unknown processor '" << name << "'";
  module->setAttr(kProcessorAttr, StringAttr::get(module.getContext(), name));
  return success();
}

LogicalResult checkHost(ModuleOp module, StringRef hostTriple) {
  llvm::Triple host(hostTriple);
  if (host.getArch() == llvm::Triple(kTriple).getArch())
    return success();
  return emitError(UnknownLoc::get(module.getContext()))
         << "the target cpu needs an x86-64 processor, and this host's is " << host.getArchName();
}

} // namespace kiln::cpu
