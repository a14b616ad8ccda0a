#include "compiler/Targets/Hopper/Hardware.h"
#include "compiler/Targets/Hopper/Passes.h"

#include "compiler/Transforms/Derivations.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::hopper {

#define GEN_PASS_DEF_SPLITWORKERS
#include "compiler/Targets/Hopper/Passes.h.inc"

namespace {

using Values = SetVector<Value>;

/// What `value` is made from. For one that control flow carries, that is all that it may stand for,
/// and the condition that chooses.
SmallVector<Value> inputsOf(Value value) {
  if (auto branch = value.getDefiningOp<scf::IfOp>()) {
    const unsigned index = cast<OpResult>(value).getResultNumber();
    return {branch.getCondition(), branch.thenYield().getOperand(index),
            branch.elseYield().getOperand(index)};
  }
  if (auto loop = value.getDefiningOp<scf::ForOp>())
    return {loop.getTiedLoopRegionIterArg(cast<OpResult>(value))};
  if (Operation *op = value.getDefiningOp())
    return op->getOperands();
  auto carried = cast<BlockArgument>(value);
  auto loop = dyn_cast<scf::ForOp>(carried.getOwner()->getParentOp());
  if (!loop || carried == loop.getInductionVar())
    return {};
  return {loop.getTiedLoopInit(carried)->get(), loop.getTiedLoopYieldedValue(carried)->get()};
}

/// The dots of stage 1, and all that follows from them.
Values lateValuesOf(RoleOp role) {
  Values late;
  auto isLate = [&](Value value) {
    auto mma = value.getDefiningOp<MmaOp>();
    return (mma && mma.getStage() != 0) ||
           llvm::any_of(inputsOf(value), [&](Value input) { return late.contains(input); });
  };
  for (size_t known = -1; std::exchange(known, late.size()) != late.size();)
    late.insert_range(llvm::make_filter_range(valuesIn(role), isLate));
  return late;
}

bool isLeftOperand(OpOperand &use) {
  auto mma = dyn_cast<MmaOp>(use.getOwner());
  return mma && mma.getStage() != 0 && &use == &mma.getLhsMutable();
}

/// Whether it costs less to make `value` in both roles than to hand it over.
bool isMadeTwice(Value value) {
  if (!tile::isTile(value))
    return !isa<SharedType>(value.getType());
  if (llvm::any_of(value.getUses(), isLeftOperand))
    return false;
  auto read = value.getDefiningOp<ReadOp>();
  return isa_and_present<tile::ExpandOp, tile::BroadcastOp>(value.getDefiningOp()) ||
         (read && isa<SlotType>(read.getSource().getType())) || derivationOf(value);
}

/// The ops that one role is there for, and the values that it must have for them.
struct Work {
  /// Goes back from the ops, but not beyond a value that `isGiven`.
  void findNeeds(function_ref<bool(Value)> isGiven) {
    for (Operation *op : ops) {
      needs.insert_range(op->getOperands());
      for (auto branch = op->getParentOfType<scf::IfOp>(); branch;
           branch = branch->getParentOfType<scf::IfOp>())
        needs.insert(branch.getCondition());
    }
    for (size_t index = 0; index < needs.size(); ++index)
      if (!isGiven(needs[index]))
        needs.insert_range(inputsOf(needs[index]));
  }

  SetVector<Operation *> ops;
  Values needs;
};

/// Leaves a role with what its `work` takes. Carried values are left unused, for canonicalization
/// to drop.
void keepOnly(RoleOp role, const Work &work) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(role.getLoc(), role.getBody());
  auto isNeeded = [&](Value value) { return work.needs.contains(value); };
  DenseSet<Value> rings;
  for (auto acquire : collect<AcquireOp>(role))
    if (isNeeded(acquire))
      rings.insert(acquire.getRing());
  auto isKept = [&](Operation *op) {
    auto acquire = dyn_cast<AcquireOp>(op); // A ring's reader must take every slot.
    return work.ops.contains(op) || llvm::any_of(op->getResults(), isNeeded) ||
           (acquire && rings.contains(acquire.getRing())) ||
           !isa<AcquireOp, MmaOp, AwaitOp, ShareOp, PutOp, tile::StoreOp>(op);
  };
  for (Value value : valuesIn(role))
    if (!isNeeded(value) && !value.getType().isIntOrFloat())
      value.replaceAllUsesWith(ub::PoisonOp::create(b, value.getType()));
  for (Operation *op : collect<Operation *>(role))
    if (!isKept(op))
      op->erase();
}

/// Those that write late values, or else the others.
Work storesOf(RoleOp role, const Values &lateValues, bool late) {
  auto isLate = [&](Value value) { return lateValues.contains(value); };
  Work work;
  for (Operation *op : collect<Operation *>(role))
    if (isa<tile::StoreOp, PutOp>(op) && llvm::any_of(op->getOperands(), isLate) == late)
      work.ops.insert(op);
  return work;
}

void keepOwnWork(RoleOp role, const Values &lateValues) {
  Work work = storesOf(role, lateValues, role.getLate());
  work.findNeeds([](Value) { return false; });
  keepOnly(role, work);
}

LogicalResult checkLate(Value value) {
  if (isa_and_present<ShareOp, tile::ReduceOp, tile::TotalOp, FoldOp, tile::WindowOp>(
          value.getDefiningOp()) ||
      llvm::any_of(value.getUses(), isLeftOperand))
    return emitError(value.getLoc(), "late warpgroups each hold only some columns, so they cannot ")
           << "reduce, slice, transpose or multiply what follows from a dot of stage 1";
  return success();
}

/// Warps take a row-wise branch apart, and a ring needs them all.
LogicalResult checkHanded(Value value) {
  for (Operation *outer = value.getParentBlock()->getParentOp(); outer;
       outer = outer->getParentOp())
    if (isRowWise(outer))
      return emitError(
          value.getLoc(),
          "late warpgroups need this, so it must be computed outside any row-wise branch");
  return success();
}

class WorkerSplitter {
public:
  WorkerSplitter(func::FuncOp kernel, RoleOp early) : kernel(kernel), early(early) {}

  LogicalResult run() {
    const Values late = lateValuesOf(early);
    auto isHanded = [&](Value value) { return !late.contains(value) && !isMadeTwice(value); };
    Work wanted = storesOf(early, late, /*late=*/true);
    wanted.findNeeds(isHanded);
    for (Value value : wanted.needs)
      if (((late.contains(value) || value.getDefiningOp<tile::TotalOp>()) &&
           failed(checkLate(value))) ||
          (isHanded(value) && failed(checkHanded(value))))
        return failure();

    IRMapping copies;
    OpBuilder b(early->getContext());
    b.setInsertionPointAfter(early);
    auto other = cast<RoleOp>(b.clone(*early, copies));
    other.setLate(true);
    for (Value value : llvm::filter_to_vector(wanted.needs, isHanded))
      handOver(value, copies.lookup(value));

    keepOwnWork(early, late);
    keepOwnWork(other, lateValuesOf(other));
    layOutByColumns(other);
    return success();
  }

private:
  /// `copy` is the late role's `value`.
  void handOver(Value value, Value copy) {
    ImplicitLocOpBuilder b(value.getLoc(), *kernel.getOps<RoleOp>().begin());
    RankedTensorType type = tileOf(value).dropEncoding();
    Value ring = RingOp::create(b, type, /*depth=*/IntegerAttr());

    b.setInsertionPointAfterValue(value);
    auto share = value.getDefiningOp<ShareOp>();
    PutOp::create(b, ring, share ? share.getSource() : value);

    b.setInsertionPointAfterValue(copy);
    Value slot = AcquireOp::create(b, b.getType<SlotType>(type), ring);
    for (OpOperand &use : llvm::make_early_inc_range(copy.getUses()))
      use.set(share || (isLeftOperand(use) && !tile::isFp8(type))
                  ? slot
                  : ReadOp::create(b, copy.getType(), slot, /*transposed=*/false, nullptr));
  }

  /// Each warpgroup still holds the whole of a left operand.
  void layOutByColumns(RoleOp role) {
    auto whole = cast<SpreadAttr>(kernel->getAttrOfType<ArrayAttr>(kFragmentAttr)[1]);
    auto split = cast<SpreadAttr>(fragmentPatterns(role.getContext(), Split(kernel, true))[1]);
    for (Value tile : llvm::filter_to_vector(valuesIn(role), tile::isTile)) {
      SmallVector<SpreadAttr> spreads = spreadsOf(tile);
      const auto size = static_cast<int>(tile::typeOf(tile).getShape().back());
      if (spreads.back() != whole.stretch(size) || llvm::any_of(tile.getUses(), isLeftOperand))
        continue;
      spreads.back() = split.stretch(size);
      setTileType(tile, laidOut(getElementTypeOrSelf(tile), spreads));
    }
  }

  func::FuncOp kernel;
  RoleOp early;
};

struct SplitWorkers : impl::SplitWorkersBase<SplitWorkers> {
  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    if (!kernel->hasAttr(kLateWarpgroupsAttr))
      return;
    if (warpgroupsOf(kernel) > 1 || RegisterBudget(kernel).worker < kFewestRegisters) {
      emitError(kernel.getLoc(),
                "late warpgroups follow a single warpgroup, and must leave it at least ")
          << kFewestRegisters << " registers";
      return signalPassFailure();
    }
    for (auto role : collect<RoleOp>(kernel))
      if (role.getWorkers() && failed(WorkerSplitter(kernel, role).run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace kiln::hopper
