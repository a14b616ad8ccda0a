#include "compiler/Codegen/Ptx.h"

#include "compiler/Codegen/Nvrtc.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Regex.h"

using llvm::StringRef;

namespace kiln {

/// sm_90a had fp8 in wgmma from the start, but in mma.sync only since sm_89 has.
static int versionFor(const Target &target, llvm::ArrayRef<Dot> dots) {
  auto isFp8InWarp = [](StringRef name) { return name.starts_with("mma.sync.aligned.m16n8k32"); };
  for (const Dot &dot : dots)
    if (llvm::any_of(llvm::make_first_range(dot.instructions), isFp8InWarp))
      return std::max(target.ptxVersion, Target::named("sm_89")->ptxVersion);
  return target.ptxVersion;
}

BackEnd ptxBackEnd(const Target &target, llvm::ArrayRef<Dot> dots) {
  // LLVM has only these switches to keep a shared address in one register, and to keep its back
  // end from sinking instructions past a branch.
  for (StringRef option : {"nvptx-short-ptr", "disable-machine-sink"})
    llvm::cl::getRegisteredOptions()[option]->addOccurrence(0, "", "true");
  // The passes have put each instruction where it hides best behind the tensor cores, and have
  // counted the registers, so LLVM may tidy up but not hoist, sink, speculate or unroll.
  return {llvm::Triple("nvptx64-nvidia-cuda"), target.name,
          "+ptx" + std::to_string(versionFor(target, dots)),
          "sroa,early-cse,instsimplify,simplifycfg<no-speculate-blocks>,adce"};
}

/// NVRTC takes only CUDA C++, and drops `asm` at file scope. So the PTX rides in the body of a
/// stub: it closes the stub's brace, and ends by opening a function for that brace to close.
static std::string wrapInCuda(StringRef ptx) {
  std::string source = "extern \"C\" __global__ void __kiln_open() { asm volatile(R\"ptx(ret; }\n";
  for (StringRef line : llvm::split(ptx, '\n')) {
    // NVRTC writes the header itself.
    if (line.starts_with(".version") || line.starts_with(".target") ||
        line.starts_with(".address_size"))
      continue;
    source.append(line).push_back('\n');
  }
  return source + ".func __kiln_close() {)ptx\"); }\n";
}

static llvm::Error checkHoldsKernels(StringRef cubin, llvm::ArrayRef<Kernel> kernels) {
  auto object = llvm::object::ObjectFile::createObjectFile({cubin, "kernel.cubin"});
  if (!object)
    return object.takeError();
  for (const Kernel &kernel : kernels) {
    auto isKernel = [&](llvm::object::SymbolRef symbol) {
      return llvm::expectedToOptional(symbol.getName()) == kernel.name;
    };
    if (llvm::none_of((*object)->symbols(), isKernel))
      return llvm::createStringError("its cubin lacks the kernel " + kernel.name);
  }
  return llvm::Error::success();
}

static llvm::Error tryToAssemble(Image &image, const Target &target, const std::string &nvrtcPath) {
  std::string entries;
  for (const Kernel &kernel : image.kernels)
    entries += (entries.empty() ? "" : ",") + kernel.name;
  llvm::Expected<NvrtcOutput> output = runNvrtc(
      nvrtcPath, wrapInCuda(image.files.at("kernel.ptx")),
      {"-arch=" + target.name.str(), "--ptxas-options=-v", "--ptxas-options=--entry=" + entries});
  if (!output)
    return output.takeError();
  if (llvm::Error error = checkHoldsKernels(output->cubin, image.kernels))
    return error;
  readAssemblerLog(image, output->log);
  image.loadable = "kernel.cubin";
  image.files[image.loadable] = std::move(output->cubin);
  return llvm::Error::success();
}

bool assemblePtx(Image &image, const Target &target, const std::string &nvrtcPath) {
  const std::string cause = llvm::toString(tryToAssemble(image, target, nvrtcPath));
  if (!cause.empty())
    image.warnings.push_back("the CUDA driver will assemble the PTX, because NVRTC failed: " +
                             cause);
  return !StringRef(cause).contains("Insufficient registers");
}

/// The one group of `pattern`, if `line` matches.
static std::optional<StringRef> capture(StringRef line, StringRef pattern) {
  llvm::SmallVector<StringRef, 2> groups;
  if (llvm::Regex(pattern).match(line, &groups))
    return groups[1];
  return std::nullopt;
}

void readAssemblerLog(Image &image, StringRef log) {
  auto kernelNamed = [&](StringRef name) -> Kernel * {
    auto found = std::ranges::find(image.kernels, name.str(), &Kernel::name);
    return found == image.kernels.end() ? nullptr : &*found;
  };

  Kernel *current = nullptr;
  for (StringRef line : llvm::split(log, '\n')) {
    if (auto name = capture(line, "Function properties for ([^ ]+)"))
      current = kernelNamed(*name);
    if (auto count = capture(line, "Used ([0-9]+) registers"); count && current)
      current->registers = std::stoi(count->str());
    if (auto bytes = capture(line, " ([1-9][0-9]*) bytes spill stores"); bytes && current) {
      current->spillBytes = std::stoi(bytes->str());
      image.warnings.push_back(
          llvm::formatv("{0} spills {1} bytes of registers to memory", current->name, *bytes));
    }
    if (auto name = capture(line, "instructions are serialized .* '(.+)'"))
      if (Kernel *kernel = kernelNamed(*name))
        kernel->serializedMma = true;
    // This series also tells of an ignored `setmaxnreg`, and of waits that ptxas had to add.
    if (auto note = capture(line, "(\\(C75[0-9][0-9]\\).*)"))
      image.warnings.push_back("ptxas: " + note->str());
  }
}

} // namespace kiln
