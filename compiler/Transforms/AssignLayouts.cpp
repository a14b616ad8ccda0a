#include "compiler/Transforms/Derivations.h"
#include "compiler/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/EquivalenceClasses.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln {

#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "compiler/Transforms/Passes.h.inc"

namespace {

/// Twice what a thread can hold. A tile past this is a mistake, not merely slow.
constexpr int kMaxRegisters = 512;

/// What a vector lies along: an axis of a matrix, the threads that fill a ring, or the lanes of
/// every warp alike.
enum Axis : uint8_t { Rows, Columns, Lanes, EachWarp };

bool isVector(Value value) { return tile::isTile(value) && tile::typeOf(value).getRank() == 1; }

/// The tile that an op loads or stores, if `op` is such an op.
Value accessedTile(Operation *op) {
  if (isa<tile::StoreOp, BulkStoreOp>(op))
    return op->getOperand(0);
  return isa<tile::LoadOp>(op) ? op->getResult(0) : Value();
}

/// The axis that the op making a vector puts it on, if that op has a say.
std::optional<Axis> madeAlong(Value vector) {
  if (auto reduce = vector.getDefiningOp<tile::ReduceOp>())
    return reduce.getAxis() == 1 ? Rows : Columns;
  if (vector.getDefiningOp<tile::ScanOp>())
    return EachWarp;
  if (isRowWise(vector.getDefiningOp()) || vector.getDefiningOp<AwaitOp>())
    return Rows;
  return {};
}

/// The axis that an op needs its vector on, if it has a need.
std::optional<Axis> neededAlong(Operation *user) {
  if (auto expand = dyn_cast<tile::ExpandOp>(user))
    return expand.getAxis() == 1 ? Rows : Columns;
  if (isa<FetchOp>(user))
    return Lanes;
  if (isa<tile::ScanOp, tile::TotalOp>(user))
    return EachWarp;
  if (Value tile = accessedTile(user); isa<tile::AnyRowOp>(user) || (tile && !isVector(tile)))
    return Rows;
  return {};
}

/// The vector whose layout an operand must have: an element-wise result, the vector whose places it
/// picks, or what it is yielded to.
Value partnerOf(OpOperand &use) {
  Operation *user = use.getOwner();
  if (user->hasTrait<OpTrait::Elementwise>())
    return user->getResult(0);
  if (Value tile = accessedTile(user); tile && isVector(tile) && tile != use.get())
    return tile;
  if (isa<scf::YieldOp>(user))
    return user->getParentOp()->getResult(use.getOperandNumber());
  if (auto loop = dyn_cast<scf::ForOp>(user))
    return loop.getTiedLoopResult(&use);
  return {};
}

/// A loop's result stands for the argument that it is carried in.
Value canonical(Value vector) {
  if (auto argument = dyn_cast<BlockArgument>(vector))
    return cast<scf::ForOp>(argument.getOwner()->getParentOp()).getTiedLoopResult(argument);
  return vector;
}

class Assigner {
public:
  explicit Assigner(func::FuncOp kernel)
      : kernel(kernel), fragment(kernel->getAttrOfType<ArrayAttr>(kFragmentAttr)),
        hasCrew(tile::crewOf(kernel) > 1) {}

  void run() {
    auto tiles = llvm::filter_to_vector(valuesIn(kernel), tile::isTile);
    SmallVector<Value> vectors = llvm::filter_to_vector(tiles, isVector);
    chooseAxes(vectors);

    for (Value tile : tiles)
      setTileType(tile, isVector(tile) ? along(tile, axisOf(tile)) : asMatrix(tile));

    SmallVector<OpOperand *> uses;
    for (Value vector : vectors)
      llvm::append_range(uses, llvm::make_pointer_range(vector.getUses()));
    for (OpOperand *use : uses) {
      if (Value partner = partnerOf(*use))
        use->set(convert(use->get(), axisOf(partner)));
      else if (std::optional<Axis> axis = neededAlong(use->getOwner()))
        use->set(convert(use->get(), *axis));
    }
  }

private:
  /// Vectors that meet in an op form a group. A group lies as the first op with a say makes it, or
  /// else as its first user needs. Vectors that can be made afresh anywhere tie no groups together.
  void chooseAxes(ArrayRef<Value> vectors) {
    for (Value vector : vectors) {
      groups.insert(canonical(vector));
      if (isRemakeable(vector))
        remakeable.insert(vector);
      else
        for (OpOperand &use : vector.getUses())
          if (Value partner = partnerOf(use))
            groups.unionSets(canonical(vector), partner);
    }
    auto propose = [&](Value vector, std::optional<Axis> axis) {
      if (axis)
        axes.try_emplace(groups.getLeaderValue(canonical(vector)), *axis);
    };
    for (Value vector : vectors)
      propose(vector, madeAlong(vector));
    for (Value vector : vectors)
      for (Operation *user : vector.getUsers())
        propose(vector, neededAlong(user));
  }

  bool isRemakeable(Value vector) const {
    Operation *op = vector.getDefiningOp();
    return isRepeatable(op) && llvm::all_of(op->getOperands(), [&](Value operand) {
             return !tile::isTile(operand) || remakeable.contains(operand);
           });
  }

  Axis axisOf(Value vector) const {
    return madeAlong(vector).value_or(
        axes.lookup_or(groups.getLeaderValue(canonical(vector)), hasCrew ? EachWarp : Rows));
  }

  /// `vector` along `axis`: itself, a copy made afresh, or a copy through shared memory.
  Value convert(Value vector, Axis axis) {
    RankedTensorType type = along(vector, axis);
    if (vector.getType() == type)
      return vector;
    if (Value copy = copies.lookup({vector, type}))
      return copy;

    ImplicitLocOpBuilder b(vector.getLoc(), vector.getContext());
    b.setInsertionPointAfterValue(vector);
    if (!remakeable.contains(vector))
      return copies[{vector, type}] = exchange(b, vector, type);

    Operation *op = b.clone(*vector.getDefiningOp());
    for (OpOperand &operand : op->getOpOperands())
      if (tile::isTile(operand.get()))
        operand.set(convert(operand.get(), axis));
    Value copy = op->getResult(0);
    setTileType(copy, type);
    remakeable.insert(copy);
    return copies[{vector, type}] = copy;
  }

  SpreadAttr spread(Axis axis, int64_t size) const {
    auto pattern = axis == EachWarp ? SpreadAttr::get(fragment.getContext(),
                                                      {{Digit::kStretchy}, {kWarpThreads, 1}})
                                    : cast<SpreadAttr>(fragment[axis]);
    return hasCrew ? stretchInRuns(pattern, static_cast<int>(size))
                   : pattern.stretch(static_cast<int>(size));
  }

  RankedTensorType along(Value vector, Axis axis) const {
    RankedTensorType type = tile::typeOf(vector);
    return laidOut(type.getElementType(), spread(axis, type.getDimSize(0)));
  }

  RankedTensorType asMatrix(Value matrix) const {
    RankedTensorType type = tile::typeOf(matrix);
    return laidOut(type.getElementType(),
                   {spread(Rows, type.getDimSize(0)), spread(Columns, type.getDimSize(1))});
  }

  func::FuncOp kernel;
  ArrayAttr fragment;
  bool hasCrew; ///< Then one warp holds each tile, and its rows lie on only four lanes.
  DenseSet<Value> remakeable;
  llvm::EquivalenceClasses<Value> groups;
  DenseMap<Value, Axis> axes; ///< By group leader.
  DenseMap<std::pair<Value, Type>, Value> copies;
};

WalkResult checkFeasible(Operation *op) {
  for (Value tile : llvm::make_filter_range(op->getResults(), tile::isTile))
    if (int registers = registersOf(tile::typeOf(tile)); registers > kMaxRegisters)
      return emitError(op->getLoc(), "this tile would take ")
             << registers << " registers in each thread; use a smaller one, or more warpgroups";
  return WalkResult::advance();
}

struct AssignLayouts : impl::AssignLayoutsBase<AssignLayouts> {
  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    // A slot is full before any thread reads it. Other pinned tiles go by way of shared memory.
    for (auto pin : collect<tile::PinOp>(kernel))
      if (pin.getSource().getDefiningOp<ReadOp>())
        supplant(pin, pin.getSource());
    Assigner(kernel).run();
    for (auto pin : collect<tile::PinOp>(kernel)) {
      ImplicitLocOpBuilder b(pin.getLoc(), pin);
      supplant(pin, exchange(b, pin.getSource(), pin.getType()));
    }
    for (auto transpose : collect<tile::TransposeOp>(kernel)) {
      ImplicitLocOpBuilder b(transpose.getLoc(), transpose);
      supplant(transpose,
               exchange(b, transpose.getSource(), transpose.getType(), /*transposed=*/true));
    }
    for (auto window : collect<tile::WindowOp>(kernel)) {
      if (tile::crewOf(kernel) == 1 && registersOf(window)) // A crew's layouts may still change.
        continue;
      ImplicitLocOpBuilder b(window.getLoc(), window);
      supplant(window, exchange(b, window.getSource(), window.getType(),
                                /*transposed=*/false, window.getOriginAttr()));
    }
    if (kernel.walk(checkFeasible).wasInterrupted())
      signalPassFailure();
  }
};

} // namespace
} // namespace kiln
