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

} // namespace kiln
