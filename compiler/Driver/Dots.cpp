#include "compiler/Driver/Dots.h"

#include "compiler/Dialect/Pipe/Pipe.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace kiln {

std::vector<std::string> placesOf(Location location, const Request &request) {
  std::vector<std::string> places;
  if (auto call = dyn_cast<CallSiteLoc>(location)) {
    places = placesOf(call.getCallee(), request);
    llvm::append_range(places, placesOf(call.getCaller(), request));
  } else if (auto line = location->findInstanceOf<FileLineColLoc>()) {
    for (const auto &[name, source] : request.sources)
      if (line.getFilename() == source.path)
        places.push_back(llvm::formatv("{0}.tile:{1}", name, line.getLine()));
  }
  return places;
}

DotLedger::DotLedger(ModuleOp module, const Request &request) {
  auto dtypeOf = [](Value value) { return tile::spell(getElementTypeOrSelf(value)); };
  module.walk([&](tile::DotOp dot) {
    // An unrolled loop reaches one place several times, perhaps with other dtypes.
    dot->setLoc(
        NameLoc::get(StringAttr::get(dot.getContext(), "dot " + Twine(dots.size())), dot.getLoc()));
    dots[dot.getLoc()] = {placesOf(cast<NameLoc>(dot.getLoc()).getChildLoc(), request),
                          dtypeOf(dot.getLhs()), dtypeOf(dot.getRhs()), dtypeOf(dot)};
  });
}

std::vector<Dot> DotLedger::settle(ModuleOp module) && {
  module.walk([&](Operation *op) {
    StringRef name;
    if (auto assembly = dyn_cast<LLVM::InlineAsmOp>(op))
      name = assembly.getAsmString().split(' ').first;
    else if (auto noted = op->getAttrOfType<StringAttr>(pipe::kInstructionAttr))
      name = noted;
    if (auto *dot = dots.find(op->getLoc());
        dot != dots.end() && (name.contains("mma") || name.contains("mfma")))
      ++dot->second.instructions[name.str()];
  });
  auto all = llvm::make_second_range(dots);
  return {all.begin(), all.end()};
}

} // namespace kiln
