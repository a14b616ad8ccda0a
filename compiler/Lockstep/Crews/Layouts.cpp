#include "compiler/Lockstep/Crews/Crews.h"
#include "compiler/Lockstep/Passes.h"
#include "compiler/Transforms/Derivations.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Interfaces/CastInterfaces.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lockstep {

#define GEN_PASS_DEF_LAYOUTOPERANDS
#include "compiler/Lockstep/Passes.h.inc"

namespace {

constexpr Digit kStretchy{.size = Digit::kStretchy};

/// As many elements as one load brings of the narrowest matrix that the kernel loads.
int longestRun(func::FuncOp kernel) {
  int bytes = 2;
  kernel.walk([&](Operation *op) {
    if (isa<tile::LoadOp, ReadOp>(op) && tile::isFp8(op->getResult(0).getType()))
      bytes = 1;
  });
  return kChunkBytes / bytes;
}

/// Fewer than usual share a row, if rows would not fill their lines.
int lanesInRow(func::FuncOp kernel) {
  auto fillsLines = [](tile::LoadOp load) {
    auto type = dyn_cast<RankedTensorType>(load.getType());
    return !type || type.getRank() != 2 || bytesOf(type) > 2 ||
           type.getDimSize(1) * bytesOf(type) % kLineBytes == 0;
  };
  return llvm::all_of(collect<tile::LoadOp>(kernel), fillsLines) ? kLanesInRow : kLanesInRow / 2;
}

LogicalResult checkFits(tile::DotOp dot) {
  RankedTensorType lhs = dot.getLhs().getType();
  int64_t depth = 2 * kChunkBytes / bytesOf(lhs), columns = dot.getType().getDimSize(1);
  if (lhs.getDimSize(0) % 8 == 0 && lhs.getDimSize(1) % depth == 0 && columns % 16 == 0)
    return success();
  return emitError(dot.getLoc(), "in a crew a dot needs multiples of 8 rows, a depth of ")
         << depth << " and 16 columns, not " << lhs.getDimSize(0) << ", " << lhs.getDimSize(1)
         << " and " << columns;
}

/// A copy of `op` that gives a tile in this layout.
Value cloneInto(ImplicitLocOpBuilder &b, Operation *op, ArrayRef<SpreadAttr> spreads,
                IRMapping &copies) {
  Value copy = b.clone(*op, copies)->getResult(0);
  RankedTensorType type = laidOut(getElementTypeOrSelf(copy), spreads);
  copy.setType(type);
  if (auto constant = copy.getDefiningOp<arith::ConstantOp>())
    constant.setValueAttr(cast<DenseElementsAttr>(constant.getValue()).reshape(type));
  return copy;
}

/// `tile` in another layout, if it comes from memory and is at most cast and transposed. A load is
/// made again where it stands, and the rest where the builder does.
Value loadAgain(ImplicitLocOpBuilder &b, Value tile, SpreadAttr rows, SpreadAttr columns) {
  Operation *op = tile.getDefiningOp();
  IRMapping copies;
  if (auto load = dyn_cast_if_present<tile::LoadOp>(op)) {
    std::optional<Derivation> picking = derivationOf(load.getPicks());
    if (!picking || tile::Access::of(load).pickedRank() > 1)
      return {};
    ImplicitLocOpBuilder there(load.getLoc(), load);
    for (Operation *step : *picking)
      cloneInto(there, step, rows, copies);
    return cloneInto(there, load, {rows, columns}, copies);
  }
  if (isa_and_present<CastOpInterface>(op)) {
    Value source = loadAgain(b, op->getOperand(0), rows, columns);
    copies.map(op->getOperand(0), source);
    return source ? cloneInto(b, op, {rows, columns}, copies) : Value();
  }
  auto read = dyn_cast_if_present<ReadOp>(op);
  if (read && isa<SlotType>(read.getSource().getType()))
    return cloneInto(b, read, {rows, columns}, copies);
  if (read && read.getTransposed())
    if (Value source =
            loadAgain(b, read.getSource().getDefiningOp<ShareOp>().getSource(), columns, rows))
      return tile::TransposeOp::create(b, laidOut(getElementTypeOrSelf(tile), {rows, columns}),
                                       source);
  return {};
}

void bring(OpOperand &operand, SpreadAttr rows, SpreadAttr columns) {
  Value tile = operand.get();
  ImplicitLocOpBuilder b(tile.getLoc(), operand.getOwner());
  if (tile.getParentBlock() != b.getBlock())
    b.setInsertionPointAfterValue(tile);
  Value moved = loadAgain(b, tile, rows, columns);
  operand.set(moved ? moved
                    : exchange(b, tile, laidOut(getElementTypeOrSelf(tile), {rows, columns})));
}

struct LayOutOperands : impl::LayOutOperandsBase<LayOutOperands> {
  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    auto byGroup = SpreadAttr::get(&getContext(), {kStretchy, kByGroup});
    auto inRuns = SpreadAttr::get(&getContext(), {kStretchy, kWithinGroup, {longestRun(kernel)}});
    for (auto dot : collect<tile::DotOp>(kernel)) {
      ArrayRef<int64_t> shape = dot.getLhs().getType().getShape();
      SpreadAttr depth = stretchInRuns(inRuns, static_cast<int>(shape[1]));
      bring(dot.getLhsMutable(), byGroup.stretch(static_cast<int>(shape[0])), depth);
      bring(dot.getRhsMutable(), depth, spreadOf(dot.getType(), 1));
    }
    eraseDeadOps(kernel);
    for (auto share : collect<ShareOp>(kernel))
      if (share.use_empty())
        share.erase();
    eraseDeadOps(kernel);
  }
};

} // namespace

LogicalResult prepareForCrew(func::FuncOp kernel) {
  if (!llvm::all_of(collect<tile::DotOp>(kernel),
                    [](tile::DotOp dot) { return succeeded(checkFits(dot)); }))
    return failure();
  MLIRContext *context = kernel.getContext();
  kernel->setAttr(kWarpgroupsAttr, Builder(context).getI32IntegerAttr(1));
  const int inRow = lanesInRow(kernel);
  auto pattern = [&](ArrayRef<Digit> digits) { return SpreadAttr::get(context, digits); };
  kernel->setAttr(kFragmentAttr,
                  ArrayAttr::get(context, {pattern({kStretchy, kWithinGroup, {2}}),
                                           pattern({kStretchy, kByGroup, {longestRun(kernel)}}),
                                           pattern({kStretchy, {kWarpThreads / inRow, inRow}})}));
  return success();
}

} // namespace kiln::lockstep
