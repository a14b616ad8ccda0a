#include "compiler/Driver/Compile.h"

#include <chrono>

#include "compiler/Codegen/Arguments.h"
#include "compiler/Codegen/Hsaco.h"
#include "compiler/Codegen/Linker.h"
#include "compiler/Codegen/Ptx.h"
#include "compiler/Dialect/Tile/Tile.h"
#include "compiler/Driver/Dots.h"
#include "compiler/Frontend/Frontend.h"
#include "compiler/Pipeline.h"
#include "compiler/Schedule.h"
#include "compiler/Support/Walks.h"
#include "compiler/Targets/CPU/BackEnd.h"
#include "compiler/Targets/CPU/Processor.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;

namespace kiln {
namespace {

LogicalResult checkHasFp8(ModuleOp module, const Target &target) {
  auto check = [&](Operation *op) {
    auto holdsFp8 = [](Type type) {
      auto view = dyn_cast<tile::ViewType>(type);
      return tile::isFp8(view ? view.getElementType() : type);
    };
    if (llvm::none_of(op->getResultTypes(), holdsFp8) &&
        llvm::none_of(op->getOperandTypes(), holdsFp8))
      return WalkResult::advance();
    return WalkResult(emitError(op->getLoc(), "this uses fp8, which ")
                      << target.name << " lacks; it needs sm_89, gfx942 or a later target");
  };
  return failure(target.fp8 == Fp8Format::None && module.walk(check).wasInterrupted());
}

/// The text of `module`, with locations that name modules: a path is no part of a cache key, so it
/// must not show in what is cached.
std::string printWithLocations(ModuleOp module, const Request &request) {
  AttrTypeReplacer replacer;
  for (const auto &[name, source] : request.sources) {
    replacer.addReplacement([&](FileLineColLoc loc) -> std::optional<Attribute> {
      if (loc.getFilename() != source.path)
        return std::nullopt;
      return FileLineColLoc::get(loc.getContext(), name + ".tile", loc.getLine(), loc.getColumn());
    });
  }
  OwningOpRef<ModuleOp> copy = module.clone();
  replacer.recursivelyReplaceElementsIn(*copy, /*replaceAttrs=*/false, /*replaceLocs=*/true);

  std::string text;
  llvm::raw_string_ostream stream(text);
  copy->print(stream, OpPrintingFlags().enableDebugInfo());
  return text;
}

/// Products and loads are where large tiles start, so their sizes are the ones to change.
std::string largestTiles(ModuleOp module, const Request &request) {
  constexpr size_t kMostNamed = 3;
  auto ops = collect<Operation *>(module);
  const bool hasDots = holds<tile::DotOp>(module);
  llvm::erase_if(ops, [&](Operation *op) {
    return hasDots ? !isa<tile::DotOp>(op)
                   : !isa<tile::LoadOp>(op) || !tile::isTile(op->getResult(0));
  });
  std::ranges::sort(ops, [](Operation *a, Operation *b) {
    return tile::typeOf(a->getResult(0)).getNumElements() >
           tile::typeOf(b->getResult(0)).getNumElements();
  });
  auto describe = [&](Operation *op) {
    return llvm::formatv("{0:$[ x ]} at {1}",
                         llvm::iterator_range(tile::typeOf(op->getResult(0)).getShape()),
                         llvm::join(placesOf(op->getLoc(), request), " from "))
        .str();
  };
  return llvm::join(llvm::map_to_vector(ArrayRef(ops).take_front(kMostNamed), describe), "; ");
}

/// One request on its way to an image.
class Compilation {
public:
  Compilation(const Request &request, const CompileOptions &options)
      : request(request), options(options), context(MLIRContext::Threading::DISABLED),
        diagnostics(sources, &context, stream) {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.loadAllAvailableDialects();
    context.printOpOnDiagnostic(false);
  }

  Outcome run() && {
    outcome.image = makeImage();
    return std::move(outcome);
  }

private:
  using Clock = std::chrono::steady_clock;

  std::optional<Image> makeImage() {
    const Target *target = Target::named(request.target);
    if (!target) {
      emitError(UnknownLoc::get(&context))
          << "unknown target '" << request.target << "'; the targets are "
          << llvm::join(llvm::map_to_vector(Target::all(), std::mem_fn(&Target::name)), ", ");
      return std::nullopt;
    }
    if (failed(readSource()))
      return std::nullopt;
    if (isDone())
      return image;
    if (failed(lower(*target)))
      return std::nullopt;
    if (isDone())
      return image;
    if (target->architecture == Architecture::Cpu)
      emitForCpu();
    else if (target->architecture == Architecture::Cdna)
      emitForAmd(*target);
    else if (failed(emitForNvidia(*target)))
      return std::nullopt;
    return image;
  }

  LogicalResult readSource() {
    module = frontend::lower(request, sources, context, image);
    if (!module)
      return failure();
    schedule = image.schedule = request.schedule.value_or(image.row.schedule);
    if (failed(stageWrittenDots(*module, schedule)))
      return failure();
    PassManager pm(&context);
    pm.addPass(createCanonicalizerPass());
    pm.addPass(createCSEPass());
    if (failed(runPasses(pm)))
      return failure();
    image.files["kernel.ttir"] = printWithLocations(*module, request);
    endPhase("frontend");
    return success();
  }

  LogicalResult lower(const Target &target) {
    target.mark(*module);
    if (failed(checkHasFp8(*module, target)))
      return failure();
    if (!options.processor.empty() && failed(cpu::setProcessor(*module, options.processor)))
      return failure();
    if (target.architecture == Architecture::Cpu && options.processor.empty() &&
        failed(cpu::checkHost(*module, llvm::sys::getProcessTriple())))
      return failure();
    if (failed(applySchedule(*module, schedule)))
      return failure();
    FailureOr<Architecture> architecture = architectureFor(*module, target);
    if (failed(architecture))
      return failure();
    outcome.wasScheduled = *architecture != Architecture::Cpu;
    outcome.largestTiles = largestTiles(*module, request);
    DotLedger ledger(*module, request);
    PassManager pm(&context);
    buildPipeline(pm, *architecture);
    if (failed(runPasses(pm)))
      return failure();
    image.dots = std::move(ledger).settle(*module);
    for (Operation &function : *module->getBody())
      if (std::optional<Kernel> kernel = recordedLaunch(&function))
        image.kernels.push_back(*kernel);
    if (options.lastFile == "kernel.mlir")
      image.files["kernel.mlir"] = llvm::formatv("{0}\n", *module);
    endPhase("passes");
    return success();
  }

  void emitForCpu() {
    std::string object =
        runBackEnd(cpu::backEndFor(cpu::Processor::of(*module)), llvm::CodeGenFileType::ObjectFile);
    image.loadable = "kernel.so";
    image.files[image.loadable] = linkSharedObject(object);
    endPhase("linker");
  }

  void emitForAmd(const Target &target) {
    image.files["kernel.amdgcn"] =
        runBackEnd(amdgcnBackEnd(target), llvm::CodeGenFileType::AssemblyFile);
    assembleAmdgcn(image, target);
    endPhase("assembler");
  }

  LogicalResult emitForNvidia(const Target &target) {
    image.loadable = "kernel.ptx";
    image.files[image.loadable] =
        runBackEnd(ptxBackEnd(target, image.dots), llvm::CodeGenFileType::AssemblyFile);
    if (options.nvrtcPath.empty() || isDone())
      return success();
    if (!assemblePtx(image, target, options.nvrtcPath))
      return emitError(UnknownLoc::get(&context))
             << "one dot takes more registers than a thread has, with so many warpgroups; use "
                "fewer, or make the largest tiles smaller: "
             << outcome.largestTiles;
    endPhase("assembler");
    return success();
  }

  std::string runBackEnd(BackEnd backEnd, llvm::CodeGenFileType type) {
    std::unique_ptr<llvm::Module> llvmModule = backEnd.translate(*module);
    llvm::raw_string_ostream(image.files["kernel.llir"]) << *llvmModule;
    std::string code = backEnd.emit(*llvmModule, type);
    endPhase("llvm");
    return code;
  }

  LogicalResult runPasses(PassManager &pm) {
    if (options.printAfterPasses)
      pm.enableIRPrinting(/*shouldPrintBeforePass=*/[](Pass *, Operation *) { return false; });
    const ScopedDiagnosticHandler remarks(&context, [&](Diagnostic &diagnostic) {
      if (diagnostic.getSeverity() != DiagnosticSeverity::Remark)
        return failure();
      keep(diagnostic);
      return success();
    });
    return pm.run(*module);
  }

  void keep(const Diagnostic &remark) {
    const std::string text = llvm::formatv(
        "{0}: {1}", llvm::join(placesOf(remark.getLocation(), request), " from "), remark.str());
    if (!llvm::is_contained(image.remarks, text))
      image.remarks.push_back(text);
  }

  bool isDone() const { return image.files.contains(options.lastFile); }

  void endPhase(const std::string &name) {
    Clock::time_point start = std::exchange(phaseStart, Clock::now());
    image.phaseMilliseconds[name] =
        std::chrono::duration<double, std::milli>(phaseStart - start).count();
  }

  const Request &request;
  const CompileOptions &options;
  Clock::time_point phaseStart = Clock::now();
  MLIRContext context;
  llvm::SourceMgr sources;
  Outcome outcome;
  llvm::raw_string_ostream stream{outcome.diagnostics};
  SourceMgrDiagnosticHandler diagnostics;
  OwningOpRef<ModuleOp> module;
  nlohmann::json schedule; ///< The keys that are yet to be applied.
  Image image;
};

} // namespace

Outcome compile(const Request &request, const CompileOptions &options) {
  return Compilation(request, options).run();
}

} // namespace kiln
