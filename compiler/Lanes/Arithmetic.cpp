// Work on tiles in registers.

#include "compiler/Lanes/Emitter.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lanes {
namespace {

Value applyToElement(Emitter &e, Operation *op, ValueRange operands) {
  if (Value result = e.machine.approximate(op, operands))
    return result;
  Type type = heldAs(getElementTypeOrSelf(op->getResult(0)));
  return e.b.create(op->getLoc(), op->getName().getIdentifier(), operands, type, op->getAttrs())
      ->getResult(0);
}

/// A number as a float of 16 or 32 bits. An integer is signed or not as `cast` takes it.
Value widen(Emitter &e, Operation *cast, Value element, Type type) {
  if (element.getType().isInteger())
    return e.b.create(cast->getLoc(), cast->getName().getIdentifier(), element, type)->getResult(0);
  Type f32 = e.b.getF32Type();
  Value wide = element.getType() == f32 ? element : arith::ExtFOp::create(e.b, f32, element);
  return type == f32 ? wide : arith::TruncFOp::create(e.b, type, wide);
}

/// For a number that bf16 holds exactly. Cutting is four times as fast as rounding.
Value cutToBf16(Emitter &e, Value number) {
  Type f32 = e.b.getF32Type();
  Value wide = number.getType() == f32 ? number : arith::ExtFOp::create(e.b, f32, number);
  Value bits = arith::BitcastOp::create(e.b, e.b.getI32Type(), wide);
  return unpack(e.b, bits, e.b.getBF16Type()).back();
}

/// The hardware converts pairs.
void lowerFp8Cast(Emitter &e, Operation *op) {
  Type from = getElementTypeOrSelf(op->getOperand(0)), to = getElementTypeOrSelf(op->getResult(0));
  Registers elements = e.registers(op->getOperand(0)), results;
  if (tile::isFp8(to))
    for (Value &element : elements)
      element = widen(e, op, element, e.b.getF32Type());
  for (size_t index = 0; index < elements.size(); index += 2) {
    Value low = elements[index], high = elements[std::min(index + 1, elements.size() - 1)];
    llvm::append_range(results, tile::isFp8(to) ? e.machine.roundToFp8(to, low, high)
                                                : e.machine.widenFp8(from, low, high));
  }
  results.truncate(elements.size());
  // ptxas rounds straight into either half of a word, if it is packed at once.
  for (size_t index = 0; tile::isFp8(to) && index + 4 <= results.size(); index += 4)
    llvm::copy(unpackAll(e.b, packAll(e.b, ValueRange(results).slice(index, 4)), to),
               &results[index]);
  if (tile::isFp8(from) && to != results.front().getType())
    for (Value &element : results)
      element = to.isBF16() ? cutToBf16(e, element) : widen(e, op, element, to);
  e.define(op->getResult(0), results);
}

/// Reduces in a few interleaved chains: one chain would wait on itself at every step.
Value combineAll(Emitter &e, tile::Combiner combiner, ValueRange values) {
  constexpr size_t kChains = 4;
  auto combine = [&](Value a, Value b) { return tile::combine(e.b, e.b.getLoc(), combiner, a, b); };
  Registers chains = values.take_front(kChains);
  for (size_t index = kChains; index < values.size(); ++index)
    chains[index % kChains] = combine(chains[index % kChains], values[index]);
  for (size_t next = 0; next + 1 < chains.size(); next += 2)
    chains.push_back(combine(chains[next], chains[next + 1]));
  return chains.back();
}

/// Folds a line's registers, and those of its lanes that `kept` does not tell apart.
Value foldLine(Emitter &e, tile::Combiner combiner, ValueRange line, SpreadAttr spread,
               ArrayRef<Digit> kept) {
  Value result = combineAll(e, combiner, line);
  for (Digit digit : spread.getDigits())
    if (!digit.picksRegister() && !llvm::is_contained(kept, digit))
      for (int step = 1; step < digit.size; step *= 2)
        result = tile::combine(e.b, e.b.getLoc(), combiner, result,
                               e.machine.exchangeLanes(result, step * digit.threadStride));
  return result;
}

Registers fold(Emitter &e, tile::Combiner combiner, Value source, int axis, ArrayRef<Digit> kept) {
  RankedTensorType type = tile::typeOf(source);
  Registers elements = e.registers(source);
  size_t width = spreadOf(type, 1).registerOffsets().size();
  SmallVector<Registers> lines(axis == 1 ? elements.size() / width : width);
  for (auto [index, element] : llvm::enumerate(elements))
    lines[axis == 1 ? index / width : index % width].push_back(element);

  return llvm::map_to_vector(lines, [&](ValueRange line) {
    return foldLine(e, combiner, line, spreadOf(type, axis), kept);
  });
}

} // namespace

void lowerElementwise(Emitter &e, Operation *op) {
  assert(op->hasTrait<OpTrait::Elementwise>() && "the passes left an op that has no lowering");
  Value result = op->getResult(0);
  if (tile::isFp8(op->getOperands().back().getType()) != tile::isFp8(result.getType()))
    return lowerFp8Cast(e, op);
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value v) { return e.registers(v); });
  Registers elements;
  for (int index : llvm::seq(tile::isTile(result) ? registersOf(tile::typeOf(result)) : 1)) {
    auto pick = [&](const Registers &operand) { return operand[index % operand.size()]; };
    elements.push_back(applyToElement(e, op, llvm::map_to_vector(operands, pick)));
  }
  // Neighbours that are rounded side by side and packed at once take a single instruction.
  if (isa<arith::TruncFOp>(op))
    for (size_t index = 0; index + 1 < elements.size(); index += 2)
      llvm::copy(unpack(e.b, pack(e.b, elements[index], elements[index + 1]),
                        getElementTypeOrSelf(result)),
                 &elements[index]);
  e.define(result, elements);
}

void lower(Emitter &e, arith::ConstantOp op) {
  auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
  TypedAttr number = splat ? splat.getSplatValue<TypedAttr>() : op.getValue();
  if (tile::isFp8(number.getType()))
    number = IntegerAttr::get(e.b.getI8Type(), cast<FloatAttr>(number).getValue().bitcastToAPInt());
  Value scalar = arith::ConstantOp::create(e.b, number);
  e.define(op, Registers(splat ? registersOf(tile::typeOf(op)) : 1, scalar));
}

void lower(Emitter &e, tile::ArangeOp op) {
  e.define(op, llvm::to_vector_of<Value>(e.positions(spreadOf(op.getType(), 0))));
}

/// Where a thread's first position and its registers' offsets share no bits, each is masked by
/// itself. Elements that differ only in bits that the mask clears then become one value.
void lower(Emitter &e, arith::AndIOp op) {
  APInt mask;
  if (!op.getLhs().getDefiningOp<tile::ArangeOp>() ||
      !matchPattern(op.getRhs(), m_ConstantInt(&mask)))
    return lowerElementwise(e, op);
  SpreadAttr spread = spreadOf(tile::typeOf(op), 0);
  for (size_t index = 0; index < spread.getDigits().size(); ++index)
    if (!llvm::isPowerOf2_32(spread.weightOf(index)))
      return lowerElementwise(e, op);

  Int first = e.firstPosition(spread) & mask.getSExtValue();
  e.define(op, llvm::map_to_vector(spread.registerOffsets(), [&](int offset) -> Value {
             return first + (offset & mask.getSExtValue());
           }));
}

void lower(Emitter &e, arith::BitcastOp op) {
  Type type = heldAs(getElementTypeOrSelf(op.getType()));
  e.define(op, llvm::map_to_vector(e.registers(op.getIn()), [&](Value element) {
             return e.b.createOrFold<arith::BitcastOp>(type, element);
           }));
}

void lower(Emitter &e, tile::RoundToByteOp op) {
  Registers elements = e.registers(op.getSource()), bytes;
  size_t count = elements.size();
  elements.resize(llvm::alignTo(count, 4), elements.back());
  for (size_t index = 0; index < count; index += 4) {
    Value word = e.machine.roundToBytes(ValueRange(elements).slice(index, 4));
    llvm::append_range(bytes, unpackAll(e.b, word, e.b.getI8Type()));
  }
  e.define(op, ValueRange(bytes).take_front(count));
}

void lower(Emitter &e, tile::SplatOp op) {
  e.define(op, Registers(registersOf(op.getType()), e.registers(op.getSource()).front()));
}

void lower(Emitter &e, tile::ExpandOp op) { e.define(op, e.registers(op.getSource())); }

void lower(Emitter &e, tile::BroadcastOp op) {
  auto count = [](Value tile, int axis) {
    return spreadOf(tile::typeOf(tile), axis).registerOffsets().size();
  };
  Registers source = e.registers(op.getSource()), elements;
  size_t height = count(op.getSource(), 0), width = count(op.getSource(), 1);
  for (size_t row : llvm::seq(count(op, 0)))
    for (size_t column : llvm::seq(count(op, 1)))
      elements.push_back(source[row % height * width + column % width]);
  e.define(op, elements);
}

void lower(Emitter &e, tile::ReduceOp op) {
  e.define(op, fold(e, op.getCombiner(), op.getSource(), static_cast<int>(op.getAxis()), {}));
}

void lower(Emitter &e, tile::TotalOp op) {
  Value total = foldLine(e, op.getCombiner(), e.registers(op.getSource()),
                         spreadOf(op.getSource().getType(), 0), {});
  e.define(op, total.getType().isInteger(32) ? e.machine.uniform({e.b, total}) : total);
}

void lower(Emitter &e, FoldOp op) {
  e.define(op, fold(e, op.getCombiner(), op.getSource(), static_cast<int>(op.getAxis()),
                    spreadOf(op.getType(), op.getAxis()).getDigits()));
}

/// Neighbours lie in neighbouring lanes, if in any. Each step joins two runs of lanes: both learn
/// their joint total, and the later run adds the earlier one's.
void lower(Emitter &e, tile::ScanOp op) {
  auto add = [&](Value a, Value b) {
    return tile::combine(e.b, op.getLoc(), tile::Combiner::Sum, a, b);
  };
  Registers sums = e.registers(op.getSource());
  size_t lanes = op.getType().getDimSize(0) / sums.size();
  Value carried;
  for (size_t index = 0; index < sums.size(); ++index) {
    Value &sum = sums[op.getReverse() ? sums.size() - 1 - index : index], total = sum;
    for (int step = 1; std::cmp_less(step, lanes); step *= 2) {
      Value other = e.machine.exchangeLanes(total, step);
      Int isLater = (e.lane & step).equals(op.getReverse() ? 0 : step);
      sum = arith::SelectOp::create(e.b, isLater, add(sum, other), sum);
      total = add(total, other);
    }
    if (carried)
      sum = add(sum, carried);
    carried = carried ? add(carried, total) : total;
  }
  e.define(op, sums);
}

void lower(Emitter &e, tile::AnyRowOp op) {
  Int any(e.b, 0, 1);
  for (Value row : e.registers(op.getRows()))
    any = any | row;
  e.define(op, Value(e.machine.anyLane(any)));
}

} // namespace kiln::lanes
