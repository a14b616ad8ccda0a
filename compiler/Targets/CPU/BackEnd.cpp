#include "compiler/Targets/CPU/BackEnd.h"

namespace kiln::cpu {

BackEnd backEndFor(const Processor &processor) {
  // The loops arrive vectorised and blocked. Nothing here may turn one into a call of memcpy.
  return {llvm::Triple(kTriple), processor.name, processor.features,
          "early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(loop-rotate,licm),"
          "instsimplify,simplifycfg,adce"};
}

} // namespace kiln::cpu
