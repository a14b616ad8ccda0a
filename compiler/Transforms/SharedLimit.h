// What a kernel is told when it needs more shared memory than its target has.
#pragma once

#include "compiler/Target.h"

namespace kiln {

inline mlir::InFlightDiagnostic refuseShared(mlir::Operation *kernel, int bytes,
                                             const Target &target) {
  return emitError(kernel->getLoc(), "this kernel needs ")
         << llvm::divideCeil(bytes, 1024) << " KiB of shared memory and " << target.name << " has "
         << target.sharedKiB << "; use smaller tiles or shallower rings";
}

inline void noteBuffer(mlir::InFlightDiagnostic &error, mlir::Operation *owner, int slots,
                       int slotBytes) {
  error.attachNote(owner->getLoc())
      << "this tile takes " << slots << " x " << slotBytes / 1024 << " KiB";
}

} // namespace kiln
