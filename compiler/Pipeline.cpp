// The whole compiler, in order. The front end has already specialised and inlined.

#include "compiler/Pipeline.h"

#include "compiler/Lockstep/Passes.h"
#include "compiler/Targets/CPU/Passes.h"
#include "compiler/Targets/Hopper/Passes.h"
#include "compiler/Transforms/Derivations.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace kiln {

static void tidy(OpPassManager &kernels) {
  kernels.addPass(createCanonicalizerPass());
  kernels.addPass(createCSEPass());
}

static void skipMaskedWork(OpPassManager &kernels, Architecture architecture) {
  kernels.addPass(createHoistInvariants()); // Intervals start from what is invariant.
  kernels.addPass(createBypassMasks());
  kernels.addPass(createBoundMaskedLoops({.byWarpgroup = architecture == Architecture::Hopper,
                                          .byRow = architecture == Architecture::Cpu}));
  kernels.addPass(createHoistInvariants());
  tidy(kernels);
}

static void fitDotsToTensorCores(OpPassManager &kernels, int f32Depth) {
  kernels.addPass(createSliceDots({.f32Depth = f32Depth}));
  kernels.addPass(createCanonicalizerPass()); // A loop of one slice is no loop.
  kernels.addPass(createSplitF32Dots());
  tidy(kernels); // Dots that share an operand split it once.
}

static void saveIndexWork(OpPassManager &kernels) {
  kernels.addPass(createBypassGathers());
  kernels.addPass(createFactorBitMasks());
  kernels.addPass(createShiftDivisions()); // Intervals go by divisions, and not by shifts.
}

static void layOut(OpPassManager &kernels) {
  tidy(kernels); // What now goes through rings needs no layout.
  kernels.addPass(createAssignLayouts());
  kernels.addPass(createDeferSums()); // Needs layouts, and loops that are still whole.
  tidy(kernels); // A dead sum across warps would still pass through shared memory.
  kernels.addPass(createReduceAcrossWarps());
}

static void convertLanesToLLVM(OpPassManager &pm) {
  pm.addPass(createSCFToControlFlowPass());
  pm.addPass(createConvertNVVMToLLVMPass());
  pm.addPass(createConvertMathToLLVMPass());
  pm.addPass(createArithToLLVMConversionPass());
  pm.addPass(createConvertControlFlowToLLVMPass());
}

static void lowerForHopper(OpPassManager &pm) {
  OpPassManager &kernels = pm.nest<func::FuncOp>();
  fitDotsToTensorCores(kernels, 64);
  saveIndexWork(kernels);
  kernels.addPass(hopper::createFeedDots());
  kernels.addPass(createStreamScalars());
  kernels.addPass(createExpandShortcuts({.ptx = true})); // Dots have taken the sums that they can.
  kernels.addPass(hopper::createUseBulkStores());
  layOut(kernels);
  kernels.addPass(hopper::createReportSlowAccesses());
  kernels.addPass(createPassHiddenSteps());
  kernels.addPass(createRotateLoops());
  tidy(kernels);
  kernels.addPass(createSinkAwaits());
  kernels.addPass(createTakeTurns());
  kernels.addPass(createSplitRoles()); // The order of fetches is final.
  kernels.addPass(hopper::createSplitWorkers());
  tidy(kernels);
  kernels.addPass(createReleaseSlots()); // Each role gives back what it has read.
  kernels.addPass(createSinkIndices());  // CSE would undo it.
  kernels.addPass(createHideScalarLoads());
  kernels.addPass(hopper::createAllocateShared());
  kernels.addPass(createPlaceBarriers());

  pm.addPass(hopper::createLowerToLanes());
  convertLanesToLLVM(pm);
}

static void lowerForLockstep(OpPassManager &pm, bool ptx) {
  OpPassManager &kernels = pm.nest<func::FuncOp>();
  kernels.addPass(createExpandShortcuts({.ptx = ptx}));
  kernels.addPass(createDeinterleaveDots());
  fitDotsToTensorCores(kernels, 32); // They have less shared memory.
  saveIndexWork(kernels);
  kernels.addPass(lockstep::createFeedDots());
  layOut(kernels);
  kernels.addPass(lockstep::createLayOutOperands());
  tidy(kernels);
  kernels.addPass(lockstep::createAllocateShared());
  kernels.addPass(lockstep::createStageFetches()); // Needs the rings' depths.
  kernels.addPass(lockstep::createDrawTickets());
  tidy(kernels);
  kernels.addPass(createSinkIndices());
  kernels.addPass(createPlaceBarriers());

  pm.addPass(lockstep::createLowerToLanes());
  convertLanesToLLVM(pm);
}

static void lowerForCpu(OpPassManager &pm) {
  using namespace cpu;
  OpPassManager &kernels = pm.nest<func::FuncOp>();
  kernels.addPass(createExpandShortcuts());
  kernels.addPass(createDeinterleaveDots());
  kernels.addPass(createExpandScans());
  kernels.addPass(createPrefetchRows());
  kernels.addPass(createFeedDots());
  kernels.addPass(createCSEPass()); // Dots that share an operand convert it once.
  kernels.addPass(createPlaceTiles());
  kernels.addPass(createSkipRows());
  kernels.addPass(createBindArguments()); // Scratch memory is sized from the buffers.
  kernels.addPass(createVectorize());
  kernels.addPass(createEmulateFloats()); // After fusion, which its many steps would defeat.
  kernels.addPass(createExpandMath());    // Sees only f32.
  kernels.addPass(createCSEPass());
  pm.addPass(createConvertToLLVM());
}

/// Whether `op` may become a producer's work, or decide about that. Integers fill no ring.
static bool concernsProducers(Operation *op) {
  auto mayFillRing = [](tile::LoadOp load) {
    return !getElementTypeOrSelf(load.getType()).isInteger();
  };
  return holds<scf::ForOp, tile::SkipUnlessOp, tile::SkipTicketUnlessOp, tile::AddInOrderOp>(op) ||
         (op->getNumRegions() > 0 && holds<tile::DotOp>(op)) ||
         llvm::any_of(collect<tile::LoadOp>(op), mayFillRing);
}

/// Only workers know what a tile reduces to. Without dots, that is not worth having roles for.
static bool canHaveRoles(ModuleOp module) {
  auto isKeptToWorkers = [&](tile::TotalOp total) {
    return holds<tile::DotOp>(module) && total->getParentOfType<tile::TicketsOp>() &&
           !reaches(total, concernsProducers);
  };
  return !holds<tile::ArriveOp>(module) &&
         llvm::all_of(collect<tile::TotalOp>(module), isKeptToWorkers);
}

FailureOr<Architecture> architectureFor(ModuleOp module, const Target &target) {
  bool hasRoles = canHaveRoles(module);
  for (auto kernel : module.getOps<func::FuncOp>()) {
    if (tile::crewOf(kernel) == 1)
      continue;
    if (target.ptxVersion == 0)
      return emitError(kernel.getLoc(), "on ")
             << target.name << " a crew has one member, not " << tile::crewOf(kernel);
    hasRoles = false;
  }
  return target.architecture == Architecture::Hopper && !hasRoles ? Architecture::Ampere
                                                                  : target.architecture;
}

void buildPipeline(OpPassManager &pm, Architecture architecture) {
  skipMaskedWork(pm.nest<func::FuncOp>(), architecture);
  switch (architecture) {
  case Architecture::Hopper:
    return lowerForHopper(pm);
  case Architecture::Ampere:
  case Architecture::Cdna:
    return lowerForLockstep(pm, architecture == Architecture::Ampere);
  case Architecture::Cpu:
    return lowerForCpu(pm);
  }
}

void registerDialects(DialectRegistry &registry) {
  registry.insert<tile::TileDialect, pipe::PipeDialect, cpu::CPUDialect, arith::ArithDialect,
                  func::FuncDialect, LLVM::LLVMDialect, math::MathDialect, NVVM::NVVMDialect,
                  ROCDL::ROCDLDialect, scf::SCFDialect, vector::VectorDialect>();
}

void registerPasses() {
  registerCanonicalizerPass();
  registerCSEPass();
  kiln::registerTransformsPasses();
  hopper::registerHopperPasses();
  lockstep::registerLockstepPasses();
  cpu::registerCPUPasses();
}

} // namespace kiln
