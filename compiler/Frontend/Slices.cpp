#include "compiler/Frontend/Slices.h"

#include "compiler/Frontend/Arithmetic.h"
#include "compiler/Frontend/Builtins.h"

using namespace mlir;

namespace kiln::frontend {

Value expanded(Emitter &e, Value vector, uint32_t axis) {
  SmallVector<int64_t, 2> shape(2, tile::typeOf(vector).getDimSize(0));
  shape[axis] = 1;
  return e.emit<tile::ExpandOp>(tile::typeOf(vector).clone(shape), vector, axis);
}

/// Drops an axis of size one.
static Value squeezed(Emitter &e, Value matrix, uint32_t axis) {
  Type dtype = getElementTypeOrSelf(matrix);
  Value wide = e.convert(matrix, summingDtype(e, dtype));
  Type type = tile::typeOf(wide).clone(tile::typeOf(wide).getDimSize(1 - axis));
  return e.convert(e.emit<tile::ReduceOp>(type, tile::Combiner::Max, wide, axis), dtype);
}

/// `size` rows or columns from `first`, which may lie anywhere, since the matrix repeats.
static Value window(Emitter &e, Value matrix, uint32_t axis, int64_t first, int64_t size) {
  SmallVector<int64_t, 2> shape(tile::typeOf(matrix).getShape());
  SmallVector<int32_t, 2> origin(2, 0);
  origin[axis] = static_cast<int32_t>(llvm::mod(first, shape[axis]));
  shape[axis] = size;
  return e.emit<tile::WindowOp>(e.typeWith(shape, getElementTypeOrSelf(matrix)), matrix, origin);
}

/// `before` up to `edge` along `axis`, and `after` from there on.
static Value joined(Emitter &e, Value before, Value after, uint32_t axis, int64_t edge) {
  ArrayRef<int64_t> shape = tile::typeOf(before).getShape();
  Value places = e.emit<tile::ArangeOp>(e.typeWith(shape[axis], e.getI32Type()));
  Object isBefore = binary(e, Operator::Less, expanded(e, places, 1 - axis), edge);
  return e.emit<arith::SelectOp>(e.broadcast(isBefore.get<Value>(), shape), before, after);
}

/// Where a slice starts or ends. As in Python, a negative bound counts from the end.
static int64_t boundOf(Emitter &e, const Object &bound, int64_t size, int64_t otherwise) {
  if (bound.is<None>())
    return otherwise;
  if (!bound.is<int64_t>())
    e.fail("a tile's index or bound must be a constant integer, not {0}", describe(bound));
  int64_t given = bound.get<int64_t>();
  return given < 0 ? given + size : given;
}

Object sliceOf(Emitter &e, Value tile, ArrayRef<Object> indices) {
  ArrayRef<int64_t> shape = tile::typeOf(tile).getShape();
  auto isNone = [](const Object &index) { return index.is<None>(); };
  if (indices.size() != shape.size() || llvm::any_of(indices, isNone))
    e.fail("{0} takes {1}; x[:, None] and x[None, :] give a vector a new axis", describe(tile),
           counted(shape.size(), "index or slice", "indices or slices"));

  Value part = shape.size() == 1 ? expanded(e, tile, 0) : tile;
  std::array<bool, 2> isDropped{shape.size() == 1, false};
  for (auto [place, index, size] : llvm::enumerate(indices, shape)) {
    const auto axis = static_cast<uint32_t>(place + 2 - shape.size());
    const auto *slice = index.getIf<Slice>();
    int64_t first = boundOf(e, slice ? slice->begin() : index, size, 0);
    int64_t end = slice ? boundOf(e, slice->end(), size, size) : std::min(first, size) + 1;
    if (first < 0 || end <= first || end > size)
      e.fail("this is empty, or not within an axis of size {0}", size);
    part = window(e, part, axis, first, end - first);
    isDropped[axis] = !slice;
  }
  if (isDropped[0] && isDropped[1]) {
    Type dtype = getElementTypeOrSelf(tile), wide = summingDtype(e, dtype);
    Value lone = e.convert(squeezed(e, part, 0), wide);
    return e.convert(e.emit<tile::TotalOp>(wide, tile::Combiner::Max, lone), dtype);
  }
  return isDropped[0] || isDropped[1] ? squeezed(e, part, isDropped[1]) : part;
}

Object concatenate(Emitter &e, const Objects &args) {
  ArrayRef<Object> tiles = itemsOf(args[0]);
  if (!args[0].is<Tuple>() || tiles.empty() || !llvm::all_of(tiles, std::mem_fn(&Object::isTile)))
    e.fail("'concatenate' needs a tuple of tiles, not {0}", describe(args[0]));
  const size_t rank = tiles.front().shape().size();
  const uint32_t axis = axisArgument(e, "concatenate", args[1], rank) + (rank == 1);
  int64_t size = 0;
  for (const Object &part : tiles) {
    if (part.shape().size() != rank ||
        (rank == 2 && part.shape()[1 - axis] != tiles.front().shape()[1 - axis]))
      e.fail("cannot concatenate {0} with {1}", describe(tiles.front()), describe(part));
    size += part.shape()[rank == 1 ? 0 : axis];
  }

  Value whole;
  int64_t edge = 0;
  for (const Object &part : tiles) {
    Value matrix = e.convert(part, e.commonDtype(tiles));
    matrix = rank == 1 ? expanded(e, matrix, 0) : matrix;
    Value placed = window(e, matrix, axis, -edge, size);
    whole = whole ? joined(e, whole, placed, axis, edge) : placed;
    edge += tile::typeOf(matrix).getDimSize(axis);
  }
  return rank == 1 ? squeezed(e, whole, 0) : whole;
}

// Each round doubles the count of elements that every sum has.
Value runningSums(Emitter &e, Value matrix, uint32_t axis, bool reverse) {
  const int64_t size = tile::typeOf(matrix).getDimSize(axis);
  for (int64_t reach = 1; reach < size; reach *= 2) {
    Value others = window(e, matrix, axis, reverse ? reach : -reach, size);
    Value sums = tile::combine(e, e.getLoc(), tile::Combiner::Sum, matrix, others);
    matrix = reverse ? joined(e, sums, matrix, axis, size - reach)
                     : joined(e, matrix, sums, axis, reach);
  }
  return matrix;
}

} // namespace kiln::frontend
