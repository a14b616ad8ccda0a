#include "compiler/Targets/CPU/ViewAccess.h"

#include "compiler/Codegen/Arrival.h"
#include "compiler/Targets/CPU/Buffer.h"
#include "compiler/Targets/CPU/Host.h"
#include "compiler/Targets/CPU/Loops.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace kiln::cpu {

static Term all(Term lanes) {
  ImplicitLocOpBuilder &b = lanes.builder();
  return {b, vector::ReductionOp::create(b, vector::CombiningKind::AND, lanes)};
}

static Term any(Term lanes) {
  ImplicitLocOpBuilder &b = lanes.builder();
  return {b, vector::ReductionOp::create(b, vector::CombiningKind::OR, lanes)};
}

static Term toOffset(Term index) { return index.to<arith::ExtSIOp>(index.builder().getI64Type()); }

static bool isVector(Value value) { return isa<VectorType>(value.getType()); }

ViewAccess::ViewAccess(const tile::Access &access, Type accessed, ValueRange picked, Term row,
                       Term column, int lanes)
    : b(row.builder()), element(getElementTypeOrSelf(accessed)), lanes(lanes) {
  auto parts = access.view.getDefiningOp<ViewOp>();
  int rank = static_cast<int>(access.indices.size());
  int rowAxis = access.axes.size() == 2 ? access.axes.front() : -1;
  int laneAxis = access.axes.empty() ? -1 : access.axes.back();
  row = row.to<arith::TruncIOp>(b.getI32Type());
  column = column.to<arith::TruncIOp>(b.getI32Type());

  Term offset = position(b, 0);
  Term rowIsInside = constant(b, b.getI1Type(), 1), lanesAreInside = rowIsInside;
  Term laneIsInside = constant(b, VectorType::get(lanes, b.getI1Type()), 1);
  for (int axis : llvm::seq(rank)) {
    Value stride = parts.getStrides()[axis];
    Term index(b, access.indices[axis]); // That of lane 0.
    Term each = index;                   // That of every lane, if they differ.
    if (axis == rowAxis) {
      each = index = index + row;
    } else if (axis == laneAxis) {
      index = index + column;
      each = countFrom(index, lanes);
      if (axis != rank - 1 || access.type().getStrided())
        steps = laneNumbers() * stride;
    } else if (const auto *found = llvm::find(access.pickedAxes, axis);
               found != access.pickedAxes.end()) {
      each = index = Term(b, picked[found - access.pickedAxes.begin()]) + index;
      if (isVector(each)) {
        index = {b, vector::ExtractOp::create(b, each, 0)};
        Term step = (toOffset(each) - toOffset(index)) * stride;
        steps = steps ? step + steps : step;
      }
    }
    offset = offset + toOffset(index) * stride;

    auto isWithin = [&](Term at) {
      Term is = at.isIndexBelow(parts.getExtents()[axis]);
      ValueRange bounds = access.boundsOf(axis);
      return bounds.empty() ? is : is & (at >= bounds[0]) & (at < bounds[1]);
    };
    Term &isInside = isVector(each) ? laneIsInside : rowIsInside;
    isInside = isInside & isWithin(each);
    if (axis == laneAxis) // Its two ends tell, at less cost than all its lanes.
      lanesAreInside = lanesAreInside & isWithin(index) & isWithin(index + (lanes - 1));
    else if (isVector(each))
      lanesAreInside = lanesAreInside & all(isWithin(each));
  }
  if (auto tile = dyn_cast<RankedTensorType>(accessed); tile && widthOf(tile) % lanes != 0) {
    laneIsInside = laneIsInside & (countFrom(column, lanes) < widthOf(tile));
    lanesAreInside = lanesAreInside & (column + (lanes - 1) < widthOf(tile));
  }
  inside = laneIsInside & rowIsInside;
  areAllInside = lanesAreInside & rowIsInside;
  first = advance(parts.getData(), offset, element);
}

Term ViewAccess::laneNumbers() const {
  return toOffset(countFrom(constant(b, b.getI32Type(), 0), lanes));
}

Term ViewAccess::areAdjacent() const { return all(laneNumbers() == steps); }

Value ViewAccess::laneAddresses() const {
  return advance(first, steps ? Term(b, steps) : laneNumbers(), element);
}

// Gathers are slow, and before AVX-512 a masked access to 16-bit elements takes a branch for each
// lane. So loads and stores first ask whether something plainer will do.

Term ViewAccess::load(bool isKnownWhole) const {
  auto type = VectorType::get(lanes, typeInMemory(element));
  Term zero = constant(b, type, 0), mask(b, inside);
  unsigned alignment = bytesInMemory(element);
  auto whole = [&]() -> Value { return LLVM::LoadOp::create(b, type, first, alignment); };
  auto masked = [&]() -> Value {
    return LLVM::MaskedLoadOp::create(b, type, first, inside, zero, alignment);
  };
  auto repeated = [&]() -> Value {
    return zero.unless(mask, Value(LLVM::LoadOp::create(b, type.getElementType(), first)));
  };
  auto gathered = [&]() -> Value {
    return LLVM::masked_gather::create(b, type, laneAddresses(), inside, Value(zero), alignment);
  };
  auto adjacent = [&] { return isKnownWhole ? whole() : branch(isWhole(), whole, masked); };
  auto apart = [&] { return branch(all(Term(b, steps) == 0) & any(mask), repeated, gathered); };
  return fromMemory({b, steps ? branch(areAdjacent(), adjacent, apart) : adjacent()}, element);
}

void ViewAccess::prefetch(Term bytes) const {
  LLVM::Prefetch::create(b, advance(first, bytes, b.getI8Type()), /*rw=*/0, /*hint=*/2,
                         /*cache=*/1);
}

void ViewAccess::store(Term values) const {
  Value stored = toMemory(values);
  unsigned alignment = bytesInMemory(element);
  auto whole = [&] {
    LLVM::StoreOp::create(b, stored, first, alignment);
    return Value();
  };
  auto masked = [&] {
    LLVM::MaskedStoreOp::create(b, stored, first, inside, alignment);
    return Value();
  };
  auto scattered = [&] {
    LLVM::masked_scatter::create(b, stored, laneAddresses(), inside, alignment);
    return Value();
  };
  auto adjacent = [&] { return branch(isWhole(), whole, masked); };
  steps ? branch(areAdjacent(), adjacent, scattered) : adjacent();
}

void ViewAccess::combineAtomically(tile::Combiner combiner, Term values) const {
  using enum LLVM::AtomicBinOp;
  bool sums = combiner == tile::Combiner::Sum;
  auto step = isa<FloatType>(element) ? (sums ? fadd : fmax) : (sums ? add : max);
  Value addresses = laneAddresses();
  forEach(b, lanes, 1, [&](Term lane) {
    auto pick = [&](Value vector) { return LLVM::ExtractElementOp::create(b, vector, lane); };
    scf::IfOp::create(b, pick(inside), [&](OpBuilder &, Location) {
      LLVM::AtomicRMWOp::create(b, step, pick(addresses), pick(values),
                                LLVM::AtomicOrdering::monotonic);
      scf::YieldOp::create(b);
    });
  });
}

Int ViewAccess::addInOrder(Int amount) const {
  return {b, LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::add, first, amount,
                                       LLVM::AtomicOrdering::acq_rel)};
}

Value ViewAccess::arrive(Value count) const {
  auto add = std::bind_front(&ViewAccess::addInOrder, this);
  return branch(
      isWhole(), [&]() -> Value { return emitArrival(b, first, {b, count}, /*scope=*/"", add); },
      [&]() -> Value { return Int(b, 0, 1); });
}

void ViewAccess::inOrder(func::FuncOp kernel, Value place, function_ref<void()> work) const {
  scf::IfOp::create(b, isWhole(), [&](OpBuilder &, Location) {
    emitWait(
        b, {b, place}, [&] { return addInOrder({b, 0, 64}); }, [&] { yieldProcessor(b, kernel); });
    work();
    addInOrder({b, 1, 64});
    scf::YieldOp::create(b);
  });
}

} // namespace kiln::cpu
