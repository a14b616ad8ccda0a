#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/TypeUtilities.h"

#include "compiler/Dialect/Tile/TileDialect.h.inc"
#include "compiler/Dialect/Tile/TileEnums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "compiler/Dialect/Tile/TileTypes.h.inc"
#define GET_OP_CLASSES
#include "compiler/Dialect/Tile/TileOps.h.inc"

namespace kiln::tile {

/// The argument attribute that holds a kernel parameter's name in the source.
constexpr llvm::StringLiteral kNameAttr = "tile.name";

/// On a view argument: the kernel loads from it, and then stores to it.
constexpr llvm::StringLiteral kUpdatedAttr = "tile.updated";

constexpr llvm::StringLiteral kCrewAttr = "tile.crew";

/// How many members run each of a kernel's tickets.
inline int crewOf(mlir::Operation *kernel) {
  auto crew = kernel->getAttrOfType<mlir::IntegerAttr>(kCrewAttr);
  return crew ? static_cast<int>(crew.getInt()) : 1;
}

inline bool isTile(mlir::Value value) { return llvm::isa<mlir::RankedTensorType>(value.getType()); }

inline mlir::RankedTensorType typeOf(mlir::Value tile) {
  return llvm::cast<mlir::RankedTensorType>(tile.getType());
}

inline bool isWrite(mlir::Operation *op) { return llvm::isa<StoreOp, AddInOrderOp, ArriveOp>(op); }

/// Whether this is e4m3 or e5m2, or holds them.
inline bool isFp8(mlir::Type type) { return mlir::getElementTypeOrSelf(type).isFloat(8); }

/// As the language writes it: "bf16", "bool", "e4m3".
std::string spell(mlir::Type dtype);

/// Whether a dot can take these two: they are the same, or both fp8.
inline bool canMultiply(mlir::Type a, mlir::Type b) { return a == b || (isFp8(a) && isFp8(b)); }

/// Where in a view an op reads or writes. `tile.load` says what each part means.
struct Access {
  static Access of(auto op) {
    return {op.getView(),   op.getIndices(), op.getAxes(),
            op.getBounds(), op.getPicks(),   op.getPickedAxes()};
  }

  static Access ofCounter(auto op) { return {op.getCounters(), op.getCounter()}; }

  /// An op that makes this access. `leading` are its other arguments, from its result's type on.
  template <typename Op>
  Op create(mlir::ImplicitLocOpBuilder &b, auto... leading) const {
    return Op::create(b, leading..., view, indices, axes, bounds, picks, pickedAxes);
  }

  ViewType type() const { return llvm::cast<ViewType>(view.getType()); }
  /// How many of the tile's leading axes are picked.
  int64_t pickedRank() const { return picks.empty() ? 0 : typeOf(picks.front()).getRank(); }
  /// The lower and the upper bound along an axis of the view, or nothing.
  mlir::ValueRange boundsOf(int axis) const {
    size_t first = 2 * (llvm::find(axes, axis) - axes.begin());
    return first < bounds.size() ? bounds.slice(first, 2) : mlir::ValueRange();
  }

  mlir::Value view;
  mlir::ValueRange indices;
  llvm::ArrayRef<int32_t> axes;
  mlir::ValueRange bounds, picks;
  llvm::ArrayRef<int32_t> pickedAxes;
};

/// Whether `op`'s access suits a tile of this shape; and also its `value`'s element type.
mlir::LogicalResult verifyPlace(mlir::Operation *op, const Access &access,
                                llvm::ArrayRef<int64_t> shape);
mlir::LogicalResult verifyAccess(mlir::Operation *op, const Access &access, mlir::Value value);
/// Whether `access` is to one i64.
mlir::LogicalResult verifyCounter(mlir::Operation *op, const Access &access);

/// One step of a reduction, on scalars or element by element.
mlir::Value combine(mlir::OpBuilder &b, mlir::Location loc, Combiner combiner, mlir::Value lhs,
                    mlir::Value rhs);

} // namespace kiln::tile
