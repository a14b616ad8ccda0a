#include "compiler/Frontend/Builtins.h"
#include "compiler/Frontend/Views.h"

using namespace mlir;

namespace kiln::frontend {

static const View &viewArgument(Emitter &e, StringRef operation, const Object &object) {
  if (!object.is<View>())
    e.fail("'{0}' needs a view, not {1}", operation, describe(object));
  return object.get<View>();
}

/// `rank` counts the axes of the tile that are not picked.
static Place locate(Emitter &e, const View &view, const Object &at, size_t rank) {
  size_t viewRank = view.freeAxes().size();
  if (viewRank != rank && !view.picks().empty())
    e.fail("the index tiles give the leading axes, so this shape needs {0}, not {1}",
           counted(viewRank, "size", "sizes"), rank);
  if (viewRank != rank)
    e.fail("{0} needs a view of rank {1}, not {2}{3}",
           rank == 0 ? "a scalar" : "a tile of rank " + std::to_string(rank), rank, viewRank,
           viewRank > rank ? "; fix axes by indexing the view" : "");
  ArrayRef<Object> position = at.is<None>() ? ArrayRef<Object>() : itemsOf(at);
  if (position.size() != rank)
    e.fail("a position in a view of rank {0} needs {1}, not {2}", rank,
           counted(rank, "index", "indices"), position.size());
  return {e, view, position};
}

static Object load(Emitter &e, const Objects &args) {
  const View &view = viewArgument(e, "load", args[0]);
  if (args[2].is<None>() && !view.freeAxes().empty())
    e.fail("'load' needs a position and a shape; for a scalar, fix every axis: load(view[i])");
  SmallVector<int64_t, 2> shape = e.commonShape(view.picks());
  size_t pickedRank = shape.size();
  if (!args[2].is<None>())
    shape.append(shapeArgument(e, args[2]));
  Place place = locate(e, view, args[1], shape.size() - pickedRank);
  return place.access().create<tile::LoadOp>(e, e.typeWith(shape, view.dtype())).getResult();
}

/// What a scatter writes: `value`, stretched to the shape of the picks and of its own last axis.
static Value spread(Emitter &e, const View &view, Value value) {
  SmallVector<int64_t, 2> shape = e.commonShape(view.picks());
  Object given = value;
  if (!view.freeAxes().empty()) {
    if (given.shape().size() != 2)
      e.fail("a scatter of rows needs a tile of rank 2, not {0}", describe(given));
    shape.push_back(given.shape().back());
  }
  bool fits = given.shape().size() <= shape.size();
  for (auto [size, wanted] : llvm::zip(llvm::reverse(given.shape()), llvm::reverse(shape)))
    fits &= size == wanted || size == 1;
  if (!fits)
    e.fail("cannot scatter {0} to places of shape {1}", describe(given), spell(shape));
  return e.broadcast(value, shape);
}

static Object write(Emitter &e, StringRef name, const Objects &args, tile::CombinerAttr combiner) {
  const View &view = viewArgument(e, name, args[0]);
  bool hasPosition = !args[2].is<None>();
  if (!hasPosition && !view.freeAxes().empty())
    e.fail("'{0}' needs a position and a tile; for a scalar, fix every axis: {0}(view[i], x)",
           name);
  const Object &value = args[hasPosition ? 2 : 1];
  e.requireNumeric(name, value);

  Type dtype = view.dtype();
  if (combiner && !dtype.isF32() && !dtype.isInteger(32))
    e.fail("'{0}' needs a view of f32 or i32, not of {1}", name, spell(dtype));
  if (value.isLiteral() ? familyOf(e.dtypeOf(value)) > familyOf(dtype) : e.dtypeOf(value) != dtype)
    e.fail("cannot write {0} to a view of {1}; convert it with .to({1})", describe(value),
           spell(dtype));

  Value written = e.convert(value, dtype);
  size_t rank = value.shape().size();
  if (!view.picks().empty()) {
    written = spread(e, view, written);
    rank = view.freeAxes().size();
  }
  Place place = locate(e, view, hasPosition ? args[1] : Object(), rank);
  place.access().create<tile::StoreOp>(e, written, combiner);
  return None{};
}

static Object store(Emitter &e, const Objects &args) { return write(e, "store", args, nullptr); }

static Object reduceAdd(Emitter &e, const Objects &args) {
  return write(e, "reduce_add", args, e.getAttr<tile::CombinerAttr>(tile::Combiner::Sum));
}

static Object reduceMax(Emitter &e, const Objects &args) {
  return write(e, "reduce_max", args, e.getAttr<tile::CombinerAttr>(tile::Combiner::Max));
}

static Place counterArgument(Emitter &e, StringRef operation, const Object &object) {
  const View &view = viewArgument(e, operation, object);
  if (!view.dtype().isInteger(64) || !view.freeAxes().empty() || !view.picks().empty())
    e.fail("'{0}' counts in one element of a view of i64, such as view[i]", operation);
  return locate(e, view, Object(), 0);
}

static Object arrive(Emitter &e, const Objects &args) {
  Place counter = counterArgument(e, "arrive", args[0]);
  Value count = e.index(args[1], "the count of 'arrive'");
  return counter.access().create<tile::ArriveOp>(e, e.getI1Type(), count).getResult();
}

static Object addInOrder(Emitter &e, const Objects &args) {
  const View &view = viewArgument(e, "add_in_order", args[0]);
  if (!view.dtype().isF32() || !view.picks().empty())
    e.fail("'add_in_order' needs a view of f32 that is not indexed with tiles");
  if (!args[2].isTile() || args[2].shape().size() != 2 || !e.dtypeOf(args[2]).isF32())
    e.fail("'add_in_order' adds a matrix of f32, not {0}", describe(args[2]));
  Place to = locate(e, view, args[1], 2), counter = counterArgument(e, "add_in_order", args[3]);
  to.access().create<tile::AddInOrderOp>(e, args[2].get<Value>(),
                                         e.index(args[4], "the place of 'add_in_order'"),
                                         counter.access().view, counter.access().indices);
  return None{};
}

ArrayRef<Builtin> memoryBuiltins() {
  static const std::vector<Builtin> builtins = {
      {{"load", {"view", "at", "shape"}, {None{}, None{}}}, load},
      {{"store", {"view", "at", "value"}, {None{}, None{}}}, store},
      {{"reduce_add", {"view", "at", "value"}, {None{}, None{}}}, reduceAdd},
      {{"reduce_max", {"view", "at", "value"}, {None{}, None{}}}, reduceMax},
      {{"arrive", {"view", "count"}}, arrive},
      {{"add_in_order", {"view", "at", "value", "counter", "place"}}, addInOrder},
  };
  return builtins;
}

} // namespace kiln::frontend
