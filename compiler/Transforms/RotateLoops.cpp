#include "compiler/Support/Int.h"
#include "compiler/Transforms/Derivations.h"
#include "compiler/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln {

#define GEN_PASS_DEF_ROTATELOOPS
#include "compiler/Transforms/Passes.h.inc"

namespace {

/// A loop's body, cut in two.
class Halves {
public:
  Halves(scf::ForOp loop, Operation *cut) : loop(loop), cut(cut) {
    auto crosses = [&](Value value) {
      return llvm::any_of(value.getUsers(), [&](Operation *user) {
        return !loop.getBody()->findAncestorOpInBlock(*user)->isBeforeInBlock(cut);
      });
    };
    llvm::copy_if(loop.getBody()->getArguments(), std::back_inserter(live), crosses);
    for (Operation &op : llvm::make_range(loop.getBody()->begin(), cut->getIterator()))
      llvm::copy_if(op.getResults(), std::back_inserter(live), crosses);
  }

  /// Emits the first half, from the loop's carried values to those that are live at the cut.
  SmallVector<Value> first(OpBuilder &b, Value iteration, ValueRange carried) {
    IRMapping map;
    map.map(loop.getInductionVar(), iteration);
    map.map(loop.getRegionIterArgs(), carried);
    return emit(b, map, loop.getBody()->begin(), cut->getIterator(), live);
  }

  /// Emits the second half, from the values that are live at the cut to the carried ones.
  SmallVector<Value> second(OpBuilder &b, ValueRange atCut) {
    IRMapping map;
    map.map(live, atCut);
    return emit(b, map, cut->getIterator(), std::prev(loop.getBody()->end()),
                loop.getYieldedValues());
  }

private:
  static SmallVector<Value> emit(OpBuilder &b, IRMapping &map, Block::iterator begin,
                                 Block::iterator end, ValueRange results) {
    for (Operation &op : llvm::make_range(begin, end))
      b.clone(op, map);
    return llvm::map_to_vector(results, [&](Value value) { return map.lookupOrDefault(value); });
  }

  scf::ForOp loop;
  Operation *cut;
  SmallVector<Value> live;
};

bool isIndexWork(Operation *op) {
  return (isPure(op) || isa<tile::LoadOp>(op)) && derivationOf(op->getResults());
}

/// Gives `fetch` its own copy of what `loop` does to make its picks, and returns the first step.
Operation *remakePicks(FetchOp fetch, scf::ForOp loop) {
  Operation *before = fetch->getPrevNode();
  OpBuilder b(fetch);
  IRMapping copies;
  for (Operation *step : derivationOf(fetch.getPicks()).value_or(Derivation()))
    if (loop->isAncestor(step))
      b.clone(*step, copies);
  for (OpOperand &pick : fetch.getPicksMutable())
    pick.set(copies.lookupOrDefault(pick.get()));
  return before ? before->getNextNode() : &loop.getBody()->front();
}

/// Gathers, in order, the ops from `point` on that `op` needs. Fails unless all are index
/// arithmetic or fetches of slots that this iteration releases: an earlier fetch of a carried slot
/// would wait for its own ring.
bool gatherInputs(Operation *op, Operation *point, SetVector<Operation *> &inputs) {
  for (Value operand : op->getOperands()) {
    Operation *input = operand.getDefiningOp();
    if (!input || input->getBlock() != point->getBlock() || input->isBeforeInBlock(point))
      continue;
    bool movable = isa<FetchOp>(input)
                       ? llvm::none_of(input->getUsers(), llvm::IsaPred<scf::YieldOp>)
                       : input->getNumRegions() == 0 && isIndexWork(input);
    if (!movable || !gatherInputs(input, point, inputs))
      return false;
    inputs.insert(input);
  }
  return true;
}

void hoistEarlyDots(Block *body) {
  Operation *point = &body->front();
  for (MmaOp mma : llvm::to_vector(body->getOps<MmaOp>())) {
    SetVector<Operation *> inputs;
    if (mma.getStage() != 0 || !gatherInputs(mma, point, inputs))
      continue;
    inputs.insert(mma);
    for (Operation *op : inputs)
      op->moveBefore(point);
  }
}

void rotate(scf::ForOp loop, MmaOp late) {
  // The late dot's own fetches go with it, or their slots would be held for a whole iteration.
  Operation *cut = late;
  for (Value operand : late->getOperands()) {
    auto fetch = operand.getDefiningOp<FetchOp>();
    if (fetch && fetch->hasOneUse() && fetch->getBlock() == loop.getBody()) {
      fetch->moveBefore(cut);
      cut = remakePicks(fetch, loop); // A loader carries no tile from one iteration to the next.
    }
  }
  Halves halves(loop, cut);

  ImplicitLocOpBuilder b(loop.getLoc(), loop);
  Int lower(b, loop.getLowerBound());
  auto rotated = [&](OpBuilder &, Location) {
    SmallVector<Value> atCut = halves.first(b, lower, loop.getInitArgs());
    auto steady = scf::ForOp::create(
        b, lower + loop.getStep(), loop.getUpperBound(), loop.getStep(), atCut,
        [&](OpBuilder &, Location, Value iteration, ValueRange live) {
          scf::YieldOp::create(b, halves.first(b, iteration, halves.second(b, live)));
        });
    hoistEarlyDots(steady.getBody());
    scf::YieldOp::create(b, halves.second(b, steady.getResults()));
  };
  auto empty = [&](OpBuilder &, Location) { scf::YieldOp::create(b, loop.getInitArgs()); };
  loop.replaceAllUsesWith(scf::IfOp::create(b, lower < loop.getUpperBound(), rotated, empty));
  loop.erase();
}

struct RotateLoops : impl::RotateLoopsBase<RotateLoops> {
  void runOnOperation() override {
    if (getOperation()->hasAttr(kLateWarpgroupsAttr))
      return;
    for (auto loop : collect<scf::ForOp>(getOperation())) {
      auto dots = loop.getOps<MmaOp>();
      auto late = llvm::find_if(dots, [](MmaOp mma) { return mma.getStage() != 0; });
      if (late != dots.end())
        rotate(loop, *late);
    }
  }
};

} // namespace
} // namespace kiln
