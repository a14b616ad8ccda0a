#include "compiler/Transforms/Recipes.h"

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

static bool addSteps(ValueRange values, Recipe &recipe) {
  for (Value tile : llvm::make_filter_range(values, tile::isTile)) {
    Operation *op = tile.getDefiningOp();
    if (op && recipe.contains(op))
      continue;
    if (!isRepeatable(op) || !addSteps(op->getOperands(), recipe))
      return false;
    recipe.insert(op);
  }
  return true;
}

std::optional<Recipe> recipeOf(ValueRange tiles) {
  Recipe recipe;
  return addSteps(tiles, recipe) ? std::optional(std::move(recipe)) : std::nullopt;
}

} // namespace kiln
