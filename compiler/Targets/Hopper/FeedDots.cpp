#include "compiler/Support/Walks.h"
#include "compiler/Targets/Hopper/Hardware.h"
#include "compiler/Targets/Hopper/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::hopper {

#define GEN_PASS_DEF_FEEDDOTS
#include "compiler/Targets/Hopper/Passes.h.inc"

namespace {

bool isLate(tile::DotOp dot) {
  return dot.getStage() != 0 && dot->getParentOfType<func::FuncOp>()->hasAttr(kLateWarpgroupsAttr);
}

LogicalResult checkFitsWgmma(tile::DotOp dot, func::FuncOp kernel) {
  auto refuse = [&] { return emitError(dot.getLoc(), "on sm_90a a dot "); };
  Split split(kernel); // Late workers get their left operands whole.
  RankedTensorType lhs = dot.getLhs().getType();
  if (tile::isFp8(lhs) && split.across > 1)
    return refuse() << "in fp8 cannot be split by columns";
  if (!isWholeOperands(lhs, split))
    return refuse() << "on " << split.warpgroups()
                    << " warpgroup(s) needs a left operand of a multiple of "
                    << split.down * kMmaRows << " rows and " << split.across * mmaDepth(lhs)
                    << " columns, not " << lhs.getDimSize(0) << " x " << lhs.getDimSize(1);

  split = Split(kernel, isLate(dot));
  // A warpgroup's part of a right operand that lies along its rows must start with a panel.
  int step =
      split.across > 1 ? split.across * SharedFormat(dot.getRhs().getType()).panelColumns() : 16;
  if (seeThroughTranspose(dot.getRhs()).transposed)
    step = split.across * 8;
  int64_t columns = dot.getType().getDimSize(1);
  if (int most = split.across * kMmaMaxColumns; columns % step != 0 || columns > most)
    return refuse() << "gives a multiple of " << step << " columns, up to " << most << ", not "
                    << columns;
  return success();
}

/// The `fma(dot, factor, total)` that alone uses an fp8 dot.
math::FmaOp promotionOf(tile::DotOp dot) {
  auto fma = dot->hasOneUse() ? dyn_cast<math::FmaOp>(*dot->user_begin()) : nullptr;
  bool promotes = fma && fma.getA() == dot && fma->getBlock() == dot->getBlock() &&
                  !isa_and_present<tile::BroadcastOp, tile::SplatOp>(fma.getC().getDefiningOp());
  return promotes && tile::isFp8(dot.getLhs().getType()) && !dot.getAcc() ? fma : nullptr;
}

/// Gives the loaders and relays more time, by moving `fetch` past the last branch before its dot.
/// Any later, its wait would cut a run of arithmetic in two, for which ptxas then needs more
/// registers.
void delay(Operation *fetch, tile::DotOp dot) {
  if (fetch->getBlock() != dot->getBlock())
    return;
  for (Operation *op = dot; op != fetch; op = op->getPrevNode())
    if (isa<scf::IfOp>(op))
      return fetch->moveAfter(op);
}

class WgmmaFeeder final : public Feeder {
public:
  explicit WgmmaFeeder(func::FuncOp kernel) : Feeder(kernel), split(kernel) {}

  void replace(tile::DotOp dot) {
    math::FmaOp fma = promotionOf(dot);
    Operation *last = fma ? fma : dot;
    tile::DotSumOp sum = sumBeside(dot, last);
    auto [lhs, rhs] = tile::isFp8(dot.getLhs().getType()) ? placeFp8(dot, sum) : placeHalves(dot);
    MmaOp mma = start(dot, lhs, rhs);

    ImplicitLocOpBuilder b(dot.getLoc(), last);
    auto await = AwaitOp::create(b, dot.getType(), sum ? sum.getType() : Type(), mma,
                                 fma ? fma->getOperands().drop_front() : ValueRange());
    last->getResult(0).replaceAllUsesWith(await.getResult());
    if (sum) {
      supplant(sum, await.getSums());
    }
    if (fma)
      fma.erase();
    dot.erase();
  }

private:
  /// The right operand of an fp8 dot, if relays are to transpose and interleave it.
  tile::LoadOp relayedLoad(tile::DotOp dot) const {
    return dot.getInterleaved() ? nullptr : asFetchable(dot.getRhs());
  }

  /// That of an interleaved one, if it lies the right way and is only one panel wide.
  tile::LoadOp turnedLoad(tile::DotOp dot) const {
    Operand rhs = seeThroughTranspose(dot.getRhs());
    SharedFormat format(tile::typeOf(rhs.tile));
    bool suits = dot.getInterleaved() && rhs.transposed && format.panelColumns() == format.columns;
    tile::LoadOp load = suits ? asFetchable(rhs.tile) : nullptr;
    return load && load.getPicks().empty() ? load : nullptr;
  }

  /// A sum that `dot`, which is awaited at `last`, can compute on the way. An instruction adds to
  /// all of its columns or to none, so the dot must start from zero.
  tile::DotSumOp sumBeside(tile::DotOp dot, Operation *last) const {
    int columns = static_cast<int>(dot.getType().getDimSize(1));
    if (!tile::isFp8(dot.getLhs().getType()) || dot.getAcc() || isLate(dot) ||
        !(relayedLoad(dot) || turnedLoad(dot)) ||
        columnsAtOnce(dot->getParentOfType<func::FuncOp>(), columns, last != dot) + kMmaColumnStep >
            kMmaMaxColumns)
      return nullptr;
    for (auto sum : dot->getBlock()->getOps<tile::DotSumOp>())
      if (sum.getSource() == dot.getLhs() && last->isBeforeInBlock(sum))
        return sum;
    return nullptr;
  }

  std::pair<Operand, Operand> placeHalves(tile::DotOp dot) {
    Operand lhs = seeThroughTranspose(dot.getLhs()), rhs = seeThroughTranspose(dot.getRhs());
    tile::LoadOp load = asFetchable(lhs.tile);
    if (lhs.transposed || split.across > 1 ||
        (load && !scheduled(load.getView(), kInRegistersAttr)))
      lhs.tile = inShared(lhs.tile);
    tile::LoadOp narrow = widenedLoad(rhs.tile);
    if (!narrow)
      return {lhs, {inShared(rhs.tile), rhs.transposed}};
    RankedTensorType type = tile::typeOf(rhs.tile);
    Value &slot = relayed[{rhs.tile, type}];
    if (!slot) {
      Value staging = addRing(narrow, tile::typeOf(narrow), scheduledDepth(narrow));
      slot = fetch(narrow, addRing(narrow, type, nullptr, staging));
    }
    return {lhs, {slot, rhs.transposed}};
  }

  /// The load in fp8 that `value` is widened from, if relays can keep up with that. They can where
  /// a pair of numbers takes one instruction, and several warpgroups read each tile.
  tile::LoadOp widenedLoad(Value value) const {
    RankedTensorType type = tile::typeOf(value);
    auto rounded = value.getDefiningOp<arith::TruncFOp>(); // fp8 is converted by way of f32.
    auto widened = rounded ? rounded.getIn().getDefiningOp<arith::ExtFOp>() : nullptr;
    if (!widened || !tile::isFp8(widened.getIn().getType()) || !type.getElementType().isF16() ||
        split.down == 1 || type.getDimSize(0) % kWarpThreads != 0)
      return nullptr;
    tile::LoadOp load = asFetchable(widened.getIn());
    return load && canBulkCopy(tile::typeOf(load), tile::Access::of(load)) ? load : nullptr;
  }

  std::pair<Operand, Operand> placeFp8(tile::DotOp dot, bool withOnes) {
    Value lhs = dot.getLhs(), rhs = dot.getRhs();
    RankedTensorType type = tile::typeOf(rhs);
    int ones = withOnes ? kMmaColumnStep : 0;
    type = type.clone({type.getDimSize(1) + ones, type.getDimSize(0)});
    auto fetchWithOnes = [&](tile::LoadOp load, Value staging) {
      RingOp ring = addRing(load, type, scheduledDepth(load), staging);
      ring.setOnes(ones);
      return fetch(load, ring);
    };
    if (tile::LoadOp load = relayedLoad(dot)) {
      Value &slot = relayed[{rhs, type}];
      if (!slot) {
        slot = fetchWithOnes(load, addRing(load, tile::typeOf(rhs), nullptr));
        delay(slot.getDefiningOp(), dot);
      }
      return {{lhs}, {slot, true}};
    }
    if (withOnes) {
      Value slot = fetchWithOnes(turnedLoad(dot), nullptr);
      delay(slot.getDefiningOp(), dot);
      return {{lhs}, {slot, true}};
    }
    ImplicitLocOpBuilder b(dot.getLoc(), dot);
    return {{dot.getInterleaved() ? lhs : inShared(lhs)},
            {inShared(b.createOrFold<tile::TransposeOp>(type, rhs)), true}};
  }

  bool isBulk(RankedTensorType type, const tile::Access &access) const override {
    return canBulkCopy(type, access);
  }

  /// The warp that fills the ring makes the picks for itself, one for each lane at a time.
  bool canFetch(tile::LoadOp load, RankedTensorType type) const override {
    return load.getPicks().empty() || type.getDimSize(0) % kWarpThreads == 0;
  }

  bool prefersRing(tile::LoadOp load, RankedTensorType type) const override {
    return isWholeOperands(type, split) && canBulkCopy(tile::typeOf(load), tile::Access::of(load));
  }

  Split split;
  DenseMap<std::pair<Value, Type>, Value> relayed;
};

struct FeedDots : impl::FeedDotsBase<FeedDots> {
  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    auto dots = collect<tile::DotOp>(kernel);
    int warpgroups = kernel->hasAttr(kSplitColumnsAttr)     ? 2
                     : kernel->hasAttr(kLateWarpgroupsAttr) ? 1
                                                            : defaultWarpgroups(kernel);
    if (!kernel->hasAttr(kWarpgroupsAttr))
      kernel->setAttr(kWarpgroupsAttr, Builder(kernel).getI32IntegerAttr(warpgroups));
    kernel->setAttr(kFragmentAttr, fragmentPatterns(&getContext(), Split(kernel)));

    WgmmaFeeder feeder(kernel);
    for (tile::DotOp dot : dots) {
      if (failed(checkFitsWgmma(dot, kernel)))
        return signalPassFailure();
      feeder.replace(dot);
    }
    feeder.prefetchTheRest();
  }
};

} // namespace
} // namespace kiln::hopper
