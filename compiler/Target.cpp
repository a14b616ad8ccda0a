#include "compiler/Target.h"

using namespace mlir;

namespace kiln {

constexpr llvm::StringLiteral kTargetAttr = "kiln.target";

ArrayRef<Target> Target::all() {
  using enum Architecture;
  using enum Fp8Format;
  static constexpr auto kTargets = std::to_array<Target>({
      {"cpu", Cpu, Ocp},
      {"sm_80", Ampere, None, 163, 80},
      {"sm_89", Ampere, Ocp, 99, 84},
      {"sm_90a", Hopper, Ocp, 227, 80},
      {"sm_100a", Ampere, Ocp, 227, 86},
      {"sm_120a", Ampere, Ocp, 99, 87},
      {"gfx90a", Cdna, None, 64},
      {"gfx942", Cdna, Fnuz, 64},
      {"gfx950", Cdna, Ocp, 160},
  });
  return kTargets;
}

const Target *Target::named(StringRef name) {
  const Target *found = llvm::find_if(all(), [&](const Target &each) { return each.name == name; });
  return found == all().end() ? nullptr : found;
}

const Target &Target::of(Operation *op) {
  return *named(op->getParentOfType<ModuleOp>()->getAttrOfType<StringAttr>(kTargetAttr));
}

void Target::mark(ModuleOp module) const {
  module->setAttr(kTargetAttr, StringAttr::get(module.getContext(), name));
}

} // namespace kiln
