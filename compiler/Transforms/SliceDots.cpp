#include "compiler/Support/Walks.h"
#include "compiler/Transforms/Passes.h"

#include "mlir/Interfaces/CastInterfaces.h"

#include <numeric>

using namespace mlir;

namespace kiln {

#define GEN_PASS_DEF_SLICEDOTS
#include "compiler/Transforms/Passes.h.inc"

namespace {

/// Whether `tile` is a load, perhaps converted or transposed, that runs along `axis` in memory.
bool canSlice(Value tile, int axis) {
  if (auto transpose = tile.getDefiningOp<tile::TransposeOp>())
    return canSlice(transpose.getSource(), 1 - axis);
  if (auto cast = tile.getDefiningOp<CastOpInterface>())
    return canSlice(cast->getOperand(0), axis);
  auto load = tile.getDefiningOp<tile::LoadOp>();
  return load && axis >= tile::Access::of(load).pickedRank();
}

/// Loads again the `length` rows or columns of such a tile from `first`.
Value loadSlice(ImplicitLocOpBuilder &b, Value tile, int axis, Value first, int64_t length) {
  SmallVector<int64_t> shape(tile::typeOf(tile).getShape());
  shape[axis] = length;
  RankedTensorType type = tile::typeOf(tile).clone(shape);
  Operation *op = tile.getDefiningOp();
  if (auto load = dyn_cast<tile::LoadOp>(op)) {
    tile::Access access = tile::Access::of(load);
    SmallVector<Value> indices = access.indices;
    Value &along = indices[access.axes[axis - access.pickedRank()]];
    along = arith::AddIOp::create(b, along, first);
    access.indices = indices;
    return access.create<tile::LoadOp>(b, type);
  }
  Value source =
      loadSlice(b, op->getOperand(0), isa<tile::TransposeOp>(op) ? 1 - axis : axis, first, length);
  return b.create(op->getLoc(), op->getName().getIdentifier(), source, type, op->getAttrs())
      ->getResult(0);
}

void multiplyBySlices(tile::DotOp dot, int64_t deepest) {
  ImplicitLocOpBuilder b(dot.getLoc(), dot);
  int64_t depth = dot.getLhs().getType().getDimSize(1), slice = std::gcd(depth, deepest);
  auto addSlice = [&](OpBuilder &, Location, Value first, ValueRange total) {
    Value lhs = loadSlice(b, dot.getLhs(), 1, first, slice);
    Value rhs = loadSlice(b, dot.getRhs(), 0, first, slice);
    scf::YieldOp::create(
        b, Value(tile::DotOp::create(b, dot.getType(), lhs, rhs, total[0], dot.getStage())));
  };
  Value start = dot.getAcc();
  if (!start) // Adding to a negative zero folds away.
    start = arith::ConstantOp::create(b, SplatElementsAttr::get(dot.getType(), -0.0F));
  auto index = [&](int64_t number) { return arith::ConstantIntOp::create(b, number, 32); };
  auto loop = scf::ForOp::create(b, index(0), index(depth), index(slice), start, addSlice);
  supplant(dot, loop.getResult(0));
}

struct SliceDots : impl::SliceDotsBase<SliceDots> {
  using Base::Base;

  void runOnOperation() override {
    const int scheduled = pipe::countOf(getOperation(), pipe::kSliceDepthAttr);
    for (auto dot : collect<tile::DotOp>(getOperation())) {
      bool isWanted = scheduled != 0 || dot.getLhs().getType().getElementType().isF32();
      if (isWanted && !dot.getInterleaved() && canSlice(dot.getLhs(), 1) &&
          canSlice(dot.getRhs(), 0))
        multiplyBySlices(dot, scheduled != 0 ? scheduled : f32Depth);
    }
  }
};

} // namespace
} // namespace kiln
