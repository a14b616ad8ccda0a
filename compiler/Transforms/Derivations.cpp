#include "compiler/Transforms/Derivations.h"

#include "compiler/Dialect/Tile/Tile.h"

using namespace mlir;

namespace kiln {

bool isRowWise(Operation *op) {
  return isa_and_present<scf::IfOp, arith::SelectOp>(op) &&
         op->getOperand(0).getDefiningOp<tile::AnyRowOp>();
}

bool isRepeatable(Operation *op) {
  return isa_and_present<arith::ConstantOp, tile::ArangeOp, tile::SplatOp, tile::LoadOp>(op) ||
         (op && op->hasTrait<OpTrait::Elementwise>() && !isRowWise(op));
}

static bool addSteps(ValueRange values, Derivation &derivation) {
  for (Value tile : llvm::make_filter_range(values, tile::isTile)) {
    Operation *op = tile.getDefiningOp();
    if (op && derivation.contains(op))
      continue;
    if (!isRepeatable(op) || !addSteps(op->getOperands(), derivation))
      return false;
    derivation.insert(op);
  }
  return true;
}

std::optional<Derivation> derivationOf(ValueRange tiles) {
  Derivation derivation;
  return addSteps(tiles, derivation) ? std::optional(std::move(derivation)) : std::nullopt;
}

/// The scalars and indices that follow from a use.
static SmallVector<Value> followersOf(OpOperand &use) {
  Operation *user = use.getOwner();
  if (tile::isTile(use.get()) && !isRepeatable(user))
    return {};
  if (!isa<scf::YieldOp>(user))
    return user->getResults();
  SmallVector<Value> carriers{user->getParentOp()->getResult(use.getOperandNumber())};
  if (auto loop = dyn_cast<scf::ForOp>(user->getParentOp()))
    carriers.push_back(loop.getRegionIterArg(use.getOperandNumber()));
  return carriers;
}

bool reaches(Value scalar, function_ref<bool(Operation *)> isSought) {
  SetVector<Value> reached;
  reached.insert(scalar);
  for (size_t index = 0; index < reached.size(); ++index) {
    for (OpOperand &use : Value(reached[index]).getUses()) {
      if (isSought(use.getOwner()))
        return true;
      reached.insert_range(followersOf(use));
    }
  }
  return false;
}

} // namespace kiln
