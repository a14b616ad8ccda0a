#include "compiler/Codegen/Hsaco.h"

#include "compiler/Codegen/Linker.h"
#include "llvm/MC/MCAsmBackend.h"
#include "llvm/MC/MCAsmInfo.h"
#include "llvm/MC/MCCodeEmitter.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCInstrInfo.h"
#include "llvm/MC/MCObjectFileInfo.h"
#include "llvm/MC/MCObjectWriter.h"
#include "llvm/MC/MCParser/MCAsmParser.h"
#include "llvm/MC/MCParser/MCTargetAsmParser.h"
#include "llvm/MC/MCRegisterInfo.h"
#include "llvm/MC/MCStreamer.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"

using llvm::StringRef;

namespace kiln {

constexpr const char *kTriple = "amdgcn-amd-amdhsa";

BackEnd amdgcnBackEnd(const Target &target) {
  // Every ROCm from 5.6 on reads version 5.
  llvm::cl::getRegisteredOptions()["amdhsa-code-object-version"]->addOccurrence(0, "", "5");
  // Without the attributor, HIP would set up printing and a heap for each launch.
  return {llvm::Triple(kTriple), target.name, "",
          "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,adce),"
          "amdgpu-attributor"};
}

template <typename T>
static std::unique_ptr<T> own(T *made) {
  return std::unique_ptr<T>(made);
}

static std::string assemble(StringRef text, StringRef processor) {
  llvm::Triple triple(kTriple);
  const llvm::Target &amd = lookUpTarget(triple);
  llvm::InitializeAllAsmParsers();
  llvm::SourceMgr source;
  source.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(text), {});

  llvm::MCTargetOptions options;
  auto registers = own(amd.createMCRegInfo(triple));
  auto syntax = own(amd.createMCAsmInfo(*registers, triple, options));
  auto chip = own(amd.createMCSubtargetInfo(triple, processor, ""));
  auto instructions = own(amd.createMCInstrInfo());
  llvm::MCContext context(triple, syntax.get(), registers.get(), chip.get(), &source, &options);
  auto format = own(amd.createMCObjectFileInfo(context, /*PIC=*/true));
  context.setObjectFileInfo(format.get());

  llvm::SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  auto backEnd = own(amd.createMCAsmBackend(*chip, *registers, options));
  auto writer = backEnd->createObjectWriter(stream);
  auto streamer =
      own(amd.createMCObjectStreamer(triple, context, std::move(backEnd), std::move(writer),
                                     own(amd.createMCCodeEmitter(*instructions, context)), *chip));
  auto parser = own(llvm::createMCAsmParser(source, context, *streamer, *syntax));
  auto dialect = own(amd.createMCAsmParser(*chip, *parser, *instructions, options));
  parser->setTargetParser(*dialect);
  if (parser->Run(/*NoInitialTextSection=*/false))
    throw std::runtime_error("LLVM cannot assemble the AMDGCN that it wrote");
  return std::string(object);
}

/// The metadata at the end of the text has each kernel's fields in alphabetical order.
static int fieldOf(StringRef text, const Kernel &kernel, StringRef field) {
  StringRef rest = text.split(".amdgpu_metadata").second;
  // A name that YAML would take for a number or a truth value is quoted, or follows a tag.
  while (!rest.empty() && rest.split('\n').first.rsplit(' ').second.trim('\'') != kernel.name)
    rest = rest.split(".name:").second;
  return std::stoi(rest.split(field).second.split('\n').first.str());
}

void assembleAmdgcn(Image &image, const Target &target) {
  StringRef text = image.files.at("kernel.amdgcn");
  for (Kernel &kernel : image.kernels) {
    kernel.registers = fieldOf(text, kernel, ".vgpr_count:");
    kernel.spillBytes = fieldOf(text, kernel, ".private_segment_fixed_size:");
    if (kernel.spillBytes > 0)
      image.warnings.push_back(llvm::formatv("{0} spills {1} bytes of registers to memory",
                                             kernel.name, kernel.spillBytes));
  }
  image.loadable = "kernel.hsaco";
  image.files[image.loadable] = linkSharedObject(assemble(text, target.name));
}

} // namespace kiln
