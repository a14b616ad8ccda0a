#include "compiler/Dialect/Tile/Tile.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace kiln::tile;

#include "compiler/Dialect/Tile/TileDialect.cpp.inc"
#include "compiler/Dialect/Tile/TileEnums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "compiler/Dialect/Tile/TileTypes.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/Dialect/Tile/TileOps.cpp.inc"

void TileDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "compiler/Dialect/Tile/TileTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "compiler/Dialect/Tile/TileOps.cpp.inc"
      >();
}

Operation *TileDialect::materializeConstant(OpBuilder &builder, Attribute value, Type type,
                                            Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

std::string kiln::tile::spell(Type dtype) {
  if (isFp8(dtype))
    return isa<Float8E5M2Type, Float8E5M2FNUZType>(dtype) ? "e5m2" : "e4m3";
  return dtype.isInteger(1) ? "bool" : llvm::formatv("{0}", dtype).str();
}

Value kiln::tile::combine(OpBuilder &b, Location loc, Combiner combiner, Value lhs, Value rhs) {
  using Kind = arith::AtomicRMWKind;
  bool isFloat = isa<FloatType>(getElementTypeOrSelf(lhs));
  Kind kind = combiner == Combiner::Sum   ? (isFloat ? Kind::addf : Kind::addi)
              : combiner == Combiner::Max ? (isFloat ? Kind::maxnumf : Kind::maxs)
                                          : (isFloat ? Kind::minnumf : Kind::mins);
  return arith::getReductionOp(kind, b, loc, lhs, rhs);
}

//===- Folders ------------------------------------------------------------------------------===//

/// A tile of one constant stays that constant in any shape.
static OpFoldResult reshapeConstant(Attribute source, ShapedType type) {
  if (auto constant = dyn_cast_if_present<SplatElementsAttr>(source))
    return constant.resizeSplat(type);
  return {};
}

OpFoldResult SplatOp::fold(FoldAdaptor adaptor) {
  if (isa_and_present<IntegerAttr, FloatAttr>(adaptor.getSource()))
    return SplatElementsAttr::get(getType(), adaptor.getSource());
  return {};
}

OpFoldResult ExpandOp::fold(FoldAdaptor adaptor) {
  return reshapeConstant(adaptor.getSource(), getType());
}

OpFoldResult BroadcastOp::fold(FoldAdaptor adaptor) {
  if (getSource().getType() == getType())
    return getSource();
  return reshapeConstant(adaptor.getSource(), getType());
}

OpFoldResult TransposeOp::fold(FoldAdaptor adaptor) {
  if (auto inner = getSource().getDefiningOp<TransposeOp>())
    return inner.getSource();
  return reshapeConstant(adaptor.getSource(), getType());
}

OpFoldResult WindowOp::fold(FoldAdaptor adaptor) {
  if (getSource().getType() == getType() && llvm::count(getOrigin(), 0) == 2)
    return getSource();
  return reshapeConstant(adaptor.getSource(), getType());
}

scf::ForOp SkipUnlessOp::getLoop() {
  return getIteration() ? scf::getForInductionVarOwner(getIteration()) : nullptr;
}

LogicalResult SkipUnlessOp::canonicalize(SkipUnlessOp op, PatternRewriter &rewriter) {
  if (op.getLoop())
    return failure();
  rewriter.eraseOp(op);
  return success();
}

LogicalResult SkipTicketUnlessOp::canonicalize(SkipTicketUnlessOp op, PatternRewriter &rewriter) {
  if (!matchPattern(op.getNeeded(), m_One()))
    return failure();
  rewriter.eraseOp(op);
  return success();
}

//===- Verifiers ----------------------------------------------------------------------------===//

static LogicalResult verifyResultShape(Operation *op, ArrayRef<int64_t> expected) {
  if (typeOf(op->getResult(0)).getShape() == expected)
    return success();
  return op->emitOpError("must give a tile of shape ") << expected;
}

LogicalResult ExpandOp::verify() {
  if (getAxis() > 1)
    return emitOpError("axis must be 0 or 1");
  SmallVector<int64_t> shape(2, 1);
  shape[1 - getAxis()] = getSource().getType().getDimSize(0);
  return verifyResultShape(*this, shape);
}

LogicalResult BroadcastOp::verify() {
  for (auto [from, to] : llvm::zip(getSource().getType().getShape(), getType().getShape()))
    if (from != to && from != 1)
      return emitOpError("cannot stretch an axis of size ") << from << " to " << to;
  return success();
}

LogicalResult TransposeOp::verify() {
  ArrayRef<int64_t> shape = getSource().getType().getShape();
  return verifyResultShape(*this, {shape[1], shape[0]});
}

LogicalResult WindowOp::verify() {
  auto isWithin = [](int64_t first, int64_t size) { return 0 <= first && first < size; };
  if (!llvm::all_of_zip(getOrigin(), getSource().getType().getShape(), isWithin))
    return emitOpError("needs an origin within its source");
  return success();
}

LogicalResult ReduceOp::verify() {
  if (getAxis() > 1)
    return emitOpError("axis must be 0 or 1");
  return verifyResultShape(*this, {getSource().getType().getDimSize(1 - getAxis())});
}

bool DotOp::canInterleave(RankedTensorType lhs) {
  return isFp8(lhs) && lhs.getDimSize(1) % 32 == 0;
}

LogicalResult DotOp::verify() {
  ArrayRef<int64_t> lhs = getLhs().getType().getShape(), rhs = getRhs().getType().getShape();
  if (!canMultiply(getElementTypeOrSelf(getLhs()), getElementTypeOrSelf(getRhs())))
    return emitOpError("needs operands of one element type, or two of fp8");
  if (lhs[1] != rhs[0])
    return emitOpError("multiplies ") << lhs[1] << " columns with " << rhs[0] << " rows";
  if (getInterleaved() && !canInterleave(getLhs().getType()))
    return emitOpError("interleaves only fp8, with a multiple of 32 columns");
  return verifyResultShape(*this, {lhs[0], rhs[1]});
}

LogicalResult DotSumOp::verify() {
  return verifyResultShape(*this, {getSource().getType().getDimSize(0)});
}

LogicalResult ExtentOp::verify() {
  if (getAxis() >= getView().getType().getRank())
    return emitOpError("the view has no axis ") << getAxis();
  return success();
}

LogicalResult kiln::tile::verifyPlace(Operation *op, const Access &access,
                                      ArrayRef<int64_t> shape) {
  ViewType view = access.type();
  auto riseWithinView = [&](ArrayRef<int32_t> axes) {
    return llvm::is_sorted(axes, std::less_equal()) &&
           llvm::all_of(axes, [&](unsigned axis) { return axis < view.getRank(); });
  };
  auto leadsTile = [&](Value pick) {
    return typeOf(pick).getShape() == shape.take_front(access.pickedRank());
  };
  if (access.indices.size() != view.getRank())
    return op->emitOpError("needs one index for each axis of the view");
  if (access.pickedRank() + access.axes.size() != shape.size())
    return op->emitOpError("needs one of the view's axes for each axis of the tile");
  if (!riseWithinView(access.axes) || !riseWithinView(access.pickedAxes))
    return op->emitOpError("axes must rise and lie within the view");
  if (access.bounds.size() % 2 != 0 || access.bounds.size() > 2 * access.axes.size())
    return op->emitOpError("needs two bounds for each axis that has any");
  if (access.picks.size() != access.pickedAxes.size() || !llvm::all_of(access.picks, leadsTile))
    return op->emitOpError("needs a pick, shaped as the tile's leading axes, for each picked axis");
  return success();
}

LogicalResult kiln::tile::verifyAccess(Operation *op, const Access &access, Value value) {
  if (failed(
          verifyPlace(op, access, isTile(value) ? typeOf(value).getShape() : ArrayRef<int64_t>())))
    return failure();
  if (getElementTypeOrSelf(value) != access.type().getElementType())
    return op->emitOpError("needs the view's element type");
  return success();
}

LogicalResult LoadOp::verify() { return verifyAccess(*this, Access::of(*this), getResult()); }

LogicalResult kiln::tile::verifyCounter(Operation *op, const Access &access) {
  ViewType view = access.type();
  if (!view.getElementType().isInteger(64) || access.indices.size() != view.getRank() ||
      !access.axes.empty() || !access.picks.empty())
    return op->emitOpError("needs the place of one i64");
  return success();
}

LogicalResult ArriveOp::verify() { return verifyCounter(*this, Access::of(*this)); }

LogicalResult AddInOrderOp::verify() {
  if (!getPicks().empty())
    return emitOpError("takes no picks");
  return success(succeeded(verifyCounter(*this, Access::ofCounter(*this))) &&
                 succeeded(verifyAccess(*this, Access::of(*this), getValue())));
}

LogicalResult PoolOp::verify() {
  SmallVector<int64_t> shape(getSource().getType().getShape());
  if (shape.size() == 2 && !getParts().empty())
    shape.back() /= static_cast<int64_t>(getNumResults());
  if (!llvm::all_of(getParts(), [&](Value part) { return typeOf(part).getShape().equals(shape); }))
    return emitOpError("must give tiles of shape ") << shape;
  return success();
}

LogicalResult StoreOp::verify() {
  Type element = getView().getType().getElementType();
  if (getCombiner() && !element.isF32() && !element.isInteger(32))
    return emitOpError("combines only f32 and i32");
  if (getCombiner() == Combiner::Min)
    return emitOpError("combines only by sum and max");
  return verifyAccess(*this, Access::of(*this), getValue());
}
