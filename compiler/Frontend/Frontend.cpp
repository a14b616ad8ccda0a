#include "compiler/Frontend/Frontend.h"

#include "compiler/Frontend/Kernels.h"
#include "compiler/Frontend/Parser.h"

#include "compiler/Target.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace kiln::frontend {
namespace {

/// The files of a request. Each is parsed and run once, when it is first imported.
class Program {
public:
  Program(const Request &request, llvm::SourceMgr &sources, Emitter &e)
      : e(e), evaluator(e, [this](StringRef name) -> const Scope & { return *load(name).scope; }) {
    for (const auto &[name, source] : request.sources) {
      auto buffer = llvm::MemoryBuffer::getMemBufferCopy(normalizeText(source.text), source.path);
      modules[name] = {.path = e.getStringAttr(source.path), .text = buffer->getBuffer()};
      sources.AddNewSourceBuffer(std::move(buffer), llvm::SMLoc());
    }
  }

  void emit(const Request &request, Image &image) {
    const Module &main = load(request.module);
    emitKernels(e, evaluator, *main.scope, kernelsOf(main), request, image);
  }

private:
  struct Module {
    StringAttr path;
    StringRef text;
    ast::Module syntax;
    const Scope *scope = nullptr; ///< Set once the module has run.
  };

  const Module &load(StringRef name) {
    auto found = modules.find(name);
    if (found == modules.end())
      e.fail("cannot find module '{0}'; put {0}.tile beside this file", name);
    Module &module = found->second;
    if (module.scope)
      return module;
    if (auto *first = llvm::find(loading, name); first != loading.end())
      e.fail("imports form a cycle: {0} -> {1}", llvm::join(first, loading.end(), " -> "), name);

    loading.push_back(name);
    module.syntax = Parser(tokenize(module.text, module.path)).parseModule();
    module.scope = &evaluator.runModule(module.syntax.body);
    loading.pop_back();
    return module;
  }

  static std::vector<const ast::Function *> kernelsOf(const Module &module) {
    std::vector<const ast::Function *> kernels;
    for (const ast::Stmt &statement : module.syntax.body) {
      const auto *function = std::get_if<ast::Function>(&statement.node);
      if (!function || !function->isKernel)
        continue;
      for (const ast::Function *earlier : kernels)
        if (earlier->name == function->name)
          throw Mistake(function->loc, "there is already a kernel '{0}'", function->name)
              .withNote(earlier->loc, "the first is here");
      kernels.push_back(function);
    }
    if (kernels.empty())
      throw Mistake(FileLineColLoc::get(module.path, 1, 1),
                    "this file has no kernel; put @kernel above a 'def'");
    return kernels;
  }

  Emitter &e;
  std::map<StringRef, Module> modules;
  SmallVector<StringRef> loading; ///< The chain of imports that is being run.
  Evaluator evaluator;
};

} // namespace

OwningOpRef<ModuleOp> lower(const Request &request, llvm::SourceMgr &sources, MLIRContext &context,
                            Image &image) {
  context.loadDialect<tile::TileDialect, arith::ArithDialect, func::FuncDialect, math::MathDialect,
                      scf::SCFDialect>();
  Emitter e(UnknownLoc::get(&context), &context);
  e.isFnuz = Target::named(request.target)->fp8 == Fp8Format::Fnuz;
  e.hasHost = Target::named(request.target)->architecture == Architecture::Cpu;
  OwningOpRef<ModuleOp> module = ModuleOp::create(e.getLoc());
  e.setInsertionPointToEnd(module->getBody());
  try {
    Program(request, sources, e).emit(request, image);
  } catch (const Mistake &mistake) {
    InFlightDiagnostic diagnostic = emitError(mistake.loc, mistake.what());
    if (mistake.note)
      diagnostic.attachNote(mistake.note->loc) << mistake.note->text;
    return nullptr;
  }
  return module;
}

} // namespace kiln::frontend
