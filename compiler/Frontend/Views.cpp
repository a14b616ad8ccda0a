// A position within a slice becomes one within the root by an addition that may wrap. That is
// harmless: the sum lands between the slice's bounds only if the position was inside the slice.
#include "compiler/Frontend/Views.h"

#include "compiler/Support/Int.h"

using namespace mlir;

namespace kiln::frontend {
namespace {

/// The part of a root's axis that a view leaves free.
struct Span {
  Int begin, end;

  Int length() const { return end - begin; }
};

} // namespace

static Span spanOf(Emitter &e, const View &view, uint32_t axis) {
  if (const auto *slice = view.indices[axis].getIf<Slice>())
    return {{e, slice->begin().get<Value>()}, {e, slice->end().get<Value>()}};
  return {{e, 0}, {e, e.emit<tile::ExtentOp>(e.getI32Type(), view.root, axis)}};
}

/// The bounds are clipped before anything is added to them, so that none can overflow.
static Slice narrow(Emitter &e, Span span, const Slice &slice) {
  auto clip = [&](const Object &bound, Int least) {
    return Int(e, e.index(bound, "a slice's bound")).max(least).min(span.length());
  };
  Int zero(e, 0), first = slice.begin().is<None>() ? zero : clip(slice.begin(), zero);
  Value begin = span.begin + first;
  Value end = slice.end().is<None>() ? span.end : span.begin + clip(slice.end(), first);
  return {{begin, end}};
}

/// A scalar or a tile of positions within `span`, as positions in the root. Those outside give -1.
static Value leave(Emitter &e, Span span, Value positions) {
  auto like = [&](Value scalar) { return e.coerce(scalar, positions.getType()); };
  Int given(e, positions);
  return given.within(like(span.length())).select(given + like(span.begin), like(Int(e, -1)));
}

bool isWholeAxis(const Object &index) { return identical(index, Slice{{None{}, None{}}}); }

View indexView(Emitter &e, View view, ArrayRef<Object> indices) {
  if (!view.picks().empty())
    e.fail("a view that is indexed with tiles cannot be indexed again; slice it beforehand");
  SmallVector<int32_t> axes = view.freeAxes();
  if (indices.size() != axes.size())
    e.fail("a view of rank {0} takes {1}, not {2}; ':' keeps an axis", axes.size(),
           counted(axes.size(), "index", "indices"), indices.size());

  for (auto [axis, index] : llvm::zip_equal(axes, indices)) {
    Object &state = view.indices[axis];
    if (!index.is<Slice>()) {
      Value positions = e.indices(index, "a view's index");
      state = state.is<Slice>() ? leave(e, spanOf(e, view, axis), positions) : positions;
    } else if (!isWholeAxis(index)) {
      state = narrow(e, spanOf(e, view, axis), index.get<Slice>());
    }
  }

  size_t pickedRank = e.commonShape(view.picks()).size(), free = view.freeAxes().size();
  if (pickedRank > 0 && pickedRank + free > 2)
    e.fail("index tiles of rank {0} and {1} would make a tile of rank {2}; fix more axes",
           pickedRank, counted(free, "free axis", "free axes"), pickedRank + free);
  return view;
}

Tuple shapeOf(Emitter &e, const View &view) {
  Tuple shape;
  llvm::copy(e.commonShape(view.picks()), std::back_inserter(shape.items));
  for (int32_t axis : view.freeAxes())
    shape.items.emplace_back(Value(spanOf(e, view, axis).length()));
  return shape;
}

Place::Place(Emitter &e, const View &view, ArrayRef<Object> position)
    : root(view.root), axes(view.freeAxes()) {
  SmallVector<int64_t, 2> pickedShape = e.commonShape(view.picks());
  for (auto [axis, state] : llvm::enumerate(view.indices)) {
    if (state.isTile()) {
      indices.push_back(Int(e, 0));
      picks.push_back(e.broadcast(state.get<Value>(), pickedShape));
      pickedAxes.push_back(static_cast<int32_t>(axis));
    } else if (state.is<Value>()) {
      indices.push_back(state.get<Value>());
    } else {
      Int first(e, e.index(position.consume_front(), "a position"));
      indices.push_back(state.is<Slice>() ? first + spanOf(e, view, axis).begin : first);
    }
  }

  ArrayRef<int32_t> bounded = axes;
  while (!bounded.empty() && !view.indices[bounded.back()].is<Slice>())
    bounded = bounded.drop_back();
  for (int32_t axis : bounded) {
    auto [begin, end] = spanOf(e, view, axis);
    bounds.append({begin, end});
  }
}

} // namespace kiln::frontend
