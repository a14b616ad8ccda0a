#include "compiler/Lockstep/Crews/Crews.h"
#include "compiler/Lockstep/Passes.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lockstep {

#define GEN_PASS_DEF_FEEDDOTS
#include "compiler/Lockstep/Passes.h.inc"

namespace {

ArrayAttr fragmentPatterns(func::FuncOp kernel) {
  const Hardware &hardware = Hardware::of(kernel);
  int lanes = Target::of(kernel).lanes();
  Digit stretchy{.size = Digit::kStretchy}, warp{kWarpgroupWarps, lanes},
      warpgroup{warpgroupsOf(kernel), kWarpgroupWarps * lanes};
  auto pattern = [&](SmallVector<Digit> digits, ArrayRef<Digit> finer) {
    llvm::append_range(digits, finer);
    return SpreadAttr::get(kernel.getContext(), digits);
  };
  return ArrayAttr::get(
      kernel.getContext(),
      {pattern({warpgroup, stretchy, warp}, hardware.stripDigits()),
       pattern({stretchy}, hardware.columnDigits()),
       pattern({stretchy, warpgroup, warp}, Digit{lanes / kLanesInRow, kLanesInRow})});
}

LogicalResult checkFits(tile::DotOp dot, func::FuncOp kernel) {
  const Hardware &hardware = Hardware::of(kernel);
  auto refuse = [&] {
    return emitError(dot.getLoc(), "on ") << Target::of(kernel).name << " a dot ";
  };
  RankedTensorType lhs = dot.getLhs().getType();
  int rows = warpgroupsOf(kernel) * kWarpgroupRows, depth = hardware.depthStep(bytesOf(lhs));
  if (lhs.getDimSize(0) % rows != 0 || lhs.getDimSize(1) % depth != 0)
    return refuse() << "on " << warpgroupsOf(kernel)
                    << " warpgroup(s) needs a left operand of a multiple of " << rows
                    << " rows and " << depth << " columns, not " << lhs.getDimSize(0) << " x "
                    << lhs.getDimSize(1);
  if (int64_t columns = dot.getType().getDimSize(1); columns % hardware.columnStep() != 0)
    return refuse() << "gives a multiple of " << hardware.columnStep() << " columns, not "
                    << columns;
  return success();
}

class LockstepFeeder final : public Feeder {
public:
  explicit LockstepFeeder(func::FuncOp kernel) : Feeder(kernel), hardware(Hardware::of(kernel)) {}

  void replace(tile::DotOp dot) {
    Value lhs = dot.getLhs();
    Operand rhs = seeThroughTranspose(dot.getRhs());
    tile::LoadOp load = asFetchable(lhs);
    bool isShared = load && !scheduled(load.getView(), kInRegistersAttr);
    if (tile::isFp8(lhs.getType()) && hardware.reordersFp8())
      isShared = rhs.transposed; // Read down its rows, a right operand comes in that other order.

    MmaOp mma = start(dot, {isShared ? inShared(lhs) : lhs}, {inShared(rhs.tile), rhs.transposed});
    ImplicitLocOpBuilder b(dot.getLoc(), dot);
    dot->replaceAllUsesWith(AwaitOp::create(b, dot.getType(), /*sums=*/Type(), mma, ValueRange()));
    dot.erase();
  }

private:
  bool isBulk(RankedTensorType type, const tile::Access &access) const override {
    return hardware.movesInPieces(type, access);
  }

  bool canFetch(tile::LoadOp load, RankedTensorType type) const override {
    return isBulk(type, tile::Access::of(load));
  }

  bool prefersRing(tile::LoadOp load, RankedTensorType) const override {
    return isa<scf::ForOp>(load->getParentOp()) && holds<MmaOp, tile::DotOp>(load->getParentOp());
  }

  const Hardware &hardware;
};

struct FeedDots : impl::FeedDotsBase<FeedDots> {
  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    if (tile::crewOf(kernel) > 1) {
      if (failed(prepareForCrew(kernel)))
        return signalPassFailure();
      return LockstepFeeder(kernel).prefetchTheRest();
    }
    if (!kernel->hasAttr(kWarpgroupsAttr))
      kernel->setAttr(kWarpgroupsAttr,
                      Builder(kernel).getI32IntegerAttr(defaultWarpgroups(kernel)));
    kernel->setAttr(kFragmentAttr, fragmentPatterns(kernel));

    LockstepFeeder feeder(kernel);
    for (auto dot : collect<tile::DotOp>(kernel)) {
      if (failed(checkFits(dot, kernel)))
        return signalPassFailure();
      feeder.replace(dot);
    }
    feeder.prefetchTheRest();
  }
};

} // namespace
} // namespace kiln::lockstep
