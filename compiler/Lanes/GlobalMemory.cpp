// Loads and stores that each thread makes for itself, one element at a time.

#include "compiler/Lanes/Emitter.h"

#include "compiler/Codegen/Arrival.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lanes {
namespace {

Place origin(Emitter &e, Value view) {
  Value data = e.arguments.data(e.parameterOf(view));
  return {Int(e.b, LLVM::PtrToIntOp::create(e.b, e.b.getI64Type(), data)), Int(e.b, 1, 1)};
}

/// Positive floats are in the order of their bits, and negative ones in the opposite order. NaN is
/// passed over.
void maximize(Emitter &e, Value value, Int address, Int active) {
  Int bits(e.b, e.b.createOrFold<arith::BitcastOp>(e.b.getI32Type(), value));
  if (value.getType().isF32()) {
    active =
        active & arith::CmpFOp::create(e.b, arith::CmpFPredicate::ORD, value, value).getResult();
    e.machine.combine(LLVM::AtomicBinOp::umin, bits, address, active & (bits < 0));
    active = active & (bits >= 0);
  }
  e.machine.combine(LLVM::AtomicBinOp::max, bits, address, active);
}

void write(Emitter &e, std::optional<tile::Combiner> combiner, Value value, Int address,
           Int active) {
  if (!combiner)
    return e.machine.store(value, address, active);
  if (combiner != tile::Combiner::Sum)
    return maximize(e, value, address, active);
  auto sum = value.getType().isF32() ? LLVM::AtomicBinOp::fadd : LLVM::AtomicBinOp::add;
  e.machine.combine(sum, value, address, active);
}

/// Atomics on one address take turns, and a clamped index sends most of a tile to one. So a thread
/// adds up each run of its elements that share a place, and neighbouring lanes then their last
/// runs. A target of zero is none.
void addToPicked(Emitter &e, ValueRange elements, ArrayRef<Int> targets) {
  Value sum = elements.front();
  Int target = targets.front();
  auto joined = [&](Int isShared, Value lone, Value other) -> Value {
    Value both = tile::combine(e.b, e.b.getLoc(), tile::Combiner::Sum, lone, other);
    return arith::SelectOp::create(e.b, isShared, both, lone);
  };
  for (auto [element, next] : llvm::drop_begin(llvm::zip_equal(elements, targets))) {
    Int isShared = next.equals(target);
    write(e, tile::Combiner::Sum, sum, target, !isShared & !target.equals(0));
    sum = joined(isShared, element, sum);
    target = next;
  }
  for (int step = 1; step < e.machine.lanes; step *= 2) {
    Int isShared = target.equals(e.machine.exchangeLanes(target, step));
    sum = joined(isShared, sum, e.machine.exchangeLanes(sum, step));
    target = (isShared & !(e.lane & step).equals(0)).select(Int(e.b, 0, 64), target);
  }
  write(e, tile::Combiner::Sum, sum, target, !target.equals(0));
}

} // namespace

Place step(Emitter &e, Place from, const tile::Access &access, int axis, Value offset) {
  Int index = e.integer(access.indices[axis]) + offset;
  Int inside = from.inside & index.within(e.extentOf(access.view, axis));
  if (ValueRange bounds = access.boundsOf(axis); !bounds.empty())
    inside = inside & (index >= e.integer(bounds[0])) & (index < e.integer(bounds[1]));
  Int stride(e.b, e.arguments.stride(e.parameterOf(access.view), axis));
  int bytes = bytesOf(access.type().getElementType());
  return {from.address + index.toI64() * (stride * bytes), inside};
}

SmallVector<Place> locate(Emitter &e, const tile::Access &access, ArrayRef<SpreadAttr> spreads) {
  Place fixed = origin(e, access.view);
  for (int axis : llvm::seq<int>(static_cast<int>(access.indices.size())))
    if (!llvm::is_contained(access.axes, axis) && !llvm::is_contained(access.pickedAxes, axis))
      fixed = step(e, fixed, access, axis, e.constant(0));

  SmallVector<Place> places(access.picks.empty() ? 1 : e.registers(access.picks[0]).size(), fixed);
  for (auto [axis, pick] : llvm::zip_equal(access.pickedAxes, access.picks))
    for (auto [place, offset] : llvm::zip_equal(places, e.registers(pick)))
      place = step(e, place, access, axis, offset);

  for (auto [axis, spread] : llvm::zip(access.axes, spreads.drop_front(access.pickedRank()))) {
    SmallVector<Int> positions = e.positions(spread);
    SmallVector<Place> finer;
    for (Place place : places)
      for (Int position : positions)
        finer.push_back(step(e, place, access, axis, position));
    places = std::move(finer);
  }
  return places;
}

void lower(Emitter &e, tile::ExtentOp op) {
  e.define(op, Value(e.extentOf(op.getView(), static_cast<int>(op.getAxis()))));
}

void lower(Emitter &e, tile::LoadOp op) {
  Type type = getElementTypeOrSelf(op.getType());
  e.define(op,
           llvm::map_to_vector(locate(e, tile::Access::of(op), spreadsOf(op)), [&](Place place) {
             return e.machine.load(type, place.address, place.inside);
           }));
}

void lower(Emitter &e, tile::StoreOp op) {
  SmallVector<SpreadAttr> spreads = spreadsOf(op.getValue());
  Int first = e.holdsFirstCopy(spreads);
  Registers elements = e.registers(op.getValue());
  SmallVector<Place> places = locate(e, tile::Access::of(op), spreads);
  if (op.getCombiner() == tile::Combiner::Sum && !op.getPicks().empty())
    addToPicked(e, elements, llvm::map_to_vector(places, [&](Place place) {
                  return (place.inside & first).select(place.address, 0);
                }));
  else
    for (auto [element, place] : llvm::zip_equal(elements, places))
      write(e, op.getCombiner(), element, place.address, place.inside & first);
  // ptxas may branch around such stores. Unless the warp is seen to come together again, it takes
  // the whole ticket loop for divergent, and moves every descriptor out of the uniform registers.
  e.machine.syncWarp();
}

Counter::Counter(Emitter &e, const tile::Access &access)
    : e(e), place(locate(e, access, {}).front()),
      pointer(LLVM::IntToPtrOp::create(e.b, e.b.getType<LLVM::LLVMPointerType>(kGlobalSpace),
                                       Value(place.address))) {}

Int Counter::arrive(Int count) const {
  return emitArrival(e.b, pointer, count, e.machine.deviceScope(),
                     std::bind_front(&Counter::add, this));
}

void Counter::waitFor(Int count) const {
  emitWait(e.b, count, [&] { return e.machine.acquire(pointer); });
}

void addOrStore(Emitter &e, Value element, Place to, Int isFirst) {
  write(e, std::nullopt, element, to.address, to.inside & isFirst);
  write(e, tile::Combiner::Sum, element, to.address, to.inside & !isFirst);
}

} // namespace kiln::lanes
