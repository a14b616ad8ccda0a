#include "compiler/Lockstep/Passes.h"
#include "compiler/Transforms/Derivations.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lockstep {

#define GEN_PASS_DEF_STAGEFETCHES
#include "compiler/Lockstep/Passes.h.inc"

namespace {

/// The ops of `block` that read a fetch's slot, or hold one that does, in order.
SmallVector<Operation *> readersIn(Block *block, Value slot) {
  auto readers = llvm::map_to_vector(
      slot.getUsers(), [&](Operation *user) { return block->findAncestorOpInBlock(*user); });
  llvm::sort(readers, std::mem_fn(&Operation::isBeforeInBlock));
  return readers;
}

/// Adds the ops of the loop's body that `op` depends on, if they follow from its counter alone.
bool addInputs(Operation *op, scf::ForOp loop, Derivation &steps) {
  return llvm::all_of(op->getOperands(), [&](Value input) {
    Operation *step = input.getDefiningOp();
    if (input == loop.getInductionVar() || loop.isDefinedOutsideOfLoop(input) ||
        steps.contains(step))
      return true;
    return step && (isRepeatable(step) || isa<tile::ExtentOp>(step)) &&
           addInputs(step, loop, steps) && steps.insert(step);
  });
}

int depthOf(FetchOp fetch) {
  return static_cast<int>(fetch.getRing().getDefiningOp<RingOp>().getDepth().value_or(1));
}

/// Lands before `barrier`, and takes the fetch's place with an acquire after it.
AcquireOp acquireAt(FetchOp fetch, BarrierOp barrier) {
  ImplicitLocOpBuilder b(fetch.getLoc(), barrier);
  LandOp::create(b, fetch.getRing());
  b.setInsertionPointAfter(barrier);
  auto slot = AcquireOp::create(b, fetch.getType(), fetch.getRing());
  fetch.replaceAllUsesWith(slot.getResult());
  return slot;
}

class LoopStager {
public:
  explicit LoopStager(scf::ForOp loop) : loop(loop), b(loop.getLoc(), loop) {}

  void run() {
    for (auto fetch : loop.getOps<FetchOp>())
      if (Derivation steps; addInputs(fetch, loop, steps))
        staged.push_back({fetch, std::move(steps)});
    if (staged.empty())
      return;

    BarrierOp::create(b, /*fence=*/false); // An earlier run of this loop may still be reading.
    for (Staged &each : staged) {
      b.setInsertionPoint(each.fetch);
      bool isAhead = depthOf(each.fetch) > 1 && !barriers.empty();
      if (!isAhead && (barriers.empty() || isReadBefore(each.fetch)))
        barriers.push_back(BarrierOp::create(b, /*fence=*/false));
      each.barrier = isAhead ? barriers.front() : barriers.back();
      each.slot = acquireAt(each.fetch, each.barrier);
    }
    for (Staged &each : staged) {
      refill(each);
      each.fetch.erase();
    }
  }

private:
  struct Staged {
    FetchOp fetch;
    Derivation steps;
    BarrierOp barrier;
    AcquireOp slot;
  };

  /// Whether a tile that landed at the latest barrier is read before `fetch`.
  bool isReadBefore(FetchOp fetch) {
    return llvm::any_of(staged, [&](Staged &each) {
      return each.barrier == barriers.back() &&
             readersIn(loop.getBody(), each.slot).front()->isBeforeInBlock(fetch);
    });
  }

  AcquireOp lastAcquireAt(BarrierOp barrier) {
    return llvm::find_if(staged, [&](Staged &each) { return each.barrier == barrier; })->slot;
  }

  void refill(Staged &each) {
    if (depthOf(each.fetch) > 1)
      return fillAhead(each, lastAcquireAt(each.barrier));
    Operation *last = readersIn(loop.getBody(), each.slot).back();
    auto *next = llvm::find_if(barriers, [&](BarrierOp at) { return last->isBeforeInBlock(at); });
    if (next != barriers.end())
      return fillAhead(each, *next);
    if (each.barrier != barriers.front()) {
      b.setInsertionPointAfter(barriers.front());
      return fill(each, loop.getInductionVar());
    }
    b.setInsertionPointAfter(last);
    fillAhead(each, barriers.emplace_back(BarrierOp::create(b, /*fence=*/false)));
  }

  /// Fills for the first iteration before the loop, and for each next one after `point`. Fills at
  /// one point share a branch, and so whatever finds their rows.
  void fillAhead(Staged &each, Operation *point) {
    Int first(b, loop.getLowerBound()), end(b, loop.getUpperBound()), step(b, loop.getStep());
    b.setInsertionPoint(loop);
    enterBranchAt(loop, [&] { return first < end; });
    fill(each, first);

    Int counter(b, loop.getInductionVar());
    b.setInsertionPointAfter(point);
    enterBranchAt(point, [&] { return step.within(end - counter); });
    fill(each, counter + step);
  }

  void enterBranchAt(Operation *point, function_ref<Int()> condition) {
    scf::IfOp &branch = branches[point];
    if (!branch)
      branch = scf::IfOp::create(b, condition());
    b.setInsertionPoint(branch.thenYield());
  }

  void fill(Staged &each, Value counter) {
    IRMapping map;
    map.map(loop.getInductionVar(), counter);
    for (Operation *step : each.steps)
      b.clone(*step, map);
    auto copy = cast<FetchOp>(b.clone(*each.fetch, map));
    tile::Access::of(copy).create<FillOp>(b, copy.getRing(), copy.getBulk());
    copy.erase();
  }

  scf::ForOp loop;
  ImplicitLocOpBuilder b;
  SmallVector<Staged> staged;
  SmallVector<BarrierOp> barriers; ///< In order.
  DenseMap<Operation *, scf::IfOp> branches;
};

void stageInPlace(Block *block) {
  DenseMap<Operation *, BarrierOp> before;
  for (auto [index, fetch] : llvm::enumerate(llvm::to_vector(block->getOps<FetchOp>()))) {
    ImplicitLocOpBuilder b(fetch.getLoc(), fetch);
    if (index == 0) // The last run of this block may still be reading.
      BarrierOp::create(b, /*fence=*/false);
    tile::Access::of(fetch).create<FillOp>(b, fetch.getRing(), fetch.getBulk());

    Operation *first = readersIn(block, fetch).front();
    b.setInsertionPoint(first);
    if (!before.contains(first))
      before[first] = BarrierOp::create(b, /*fence=*/false);
    acquireAt(fetch, before[first]);
    fetch.erase();
  }
}

struct StageFetches : impl::StageFetchesBase<StageFetches> {
  void runOnOperation() override {
    for (auto fetch : collect<FetchOp>(getOperation()))
      if (fetch.use_empty())
        fetch.erase();
    for (auto loop : collect<scf::ForOp>(getOperation()))
      LoopStager(loop).run();
    getOperation().walk<WalkOrder::PreOrder>(stageInPlace);
  }
};

} // namespace
} // namespace kiln::lockstep
