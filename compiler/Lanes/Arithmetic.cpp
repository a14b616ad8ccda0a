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
  if (isa<arith::SelectOp>(op))
    return e.b.createOrFold<arith::SelectOp>(operands[0], operands[1], operands[2]);
  Type type = heldAs(getElementTypeOrSelf(op->getResult(0)));
  if (isa<arith::ExtFOp>(op) && type.isF32())
    return widenInPair(e.b, operands[0]);
  return e.b.create(op->getLoc(), op->getName().getIdentifier(), operands, type, op->getAttrs())
      ->getResult(0);
}

/// A float as one of 16 or 32 bits.
Value convert(Emitter &e, Value number, Type type) {
  if (number.getType() == type)
    return number;
  Type f32 = e.b.getF32Type();
  Value wide = number.getType() == f32 ? number : arith::ExtFOp::create(e.b, f32, number);
  return type == f32 ? wide : arith::TruncFOp::create(e.b, type, wide);
}

/// For a number that bf16 holds exactly. Cutting is four times as fast as rounding.
Value cutToBf16(Emitter &e, Value number) {
  Value bits =
      arith::BitcastOp::create(e.b, e.b.getI32Type(), convert(e, number, e.b.getF32Type()));
  return unpack(e.b, bits, e.b.getBF16Type()).back();
}

/// The hardware converts to and from fp8 in pairs.
Registers inPairs(ValueRange elements, function_ref<Registers(Value, Value)> convertPair) {
  Registers results;
  for (size_t index = 0; index < elements.size(); index += 2)
    llvm::append_range(
        results, convertPair(elements[index], elements[std::min(index + 1, elements.size() - 1)]));
  results.truncate(elements.size());
  return results;
}

/// An integer is signed or not as `cast` takes it.
Registers roundToFp8(Emitter &e, Operation *cast) {
  Type fp8 = getElementTypeOrSelf(cast->getResult(0)), f32 = e.b.getF32Type();
  auto wide = llvm::map_to_vector(e.registers(cast->getOperand(0)), [&](Value element) -> Value {
    if (!element.getType().isInteger())
      return convert(e, element, f32);
    return e.b.create(cast->getLoc(), cast->getName().getIdentifier(), element, f32)->getResult(0);
  });
  Registers bytes =
      inPairs(wide, [&](Value low, Value high) { return e.machine.roundToFp8(fp8, low, high); });
  // ptxas rounds straight into either half of a word, if it is packed at once.
  for (size_t index = 0; index + 4 <= bytes.size(); index += 4)
    llvm::copy(unpackAll(e.b, packAll(e.b, ValueRange(bytes).slice(index, 4)), fp8), &bytes[index]);
  return bytes;
}

Registers widenFp8(Emitter &e, ValueRange bytes, Type fp8, Type wide) {
  Registers numbers =
      inPairs(bytes, [&](Value low, Value high) { return e.machine.widenFp8(fp8, low, high); });
  for (Value &number : numbers)
    number = wide.isBF16() ? cutToBf16(e, number) : convert(e, number, wide);
  return numbers;
}

/// Neighbours that are rounded side by side and packed at once take a single instruction, and a
/// single register. If they are widened again, LLVM would rather round each by itself.
void packInPairs(Emitter &e, Registers &rounded, bool areWidened) {
  for (size_t index = 0; index + 1 < rounded.size(); index += 2) {
    Value pair = pack(e.b, rounded[index], rounded[index + 1]);
    llvm::copy(unpack(e.b, areWidened ? e.machine.opaque(pair) : pair, rounded[index].getType()),
               &rounded[index]);
  }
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
  Type from = getElementTypeOrSelf(op->getOperands().back()), to = getElementTypeOrSelf(result);
  if (tile::isFp8(from) != tile::isFp8(to))
    return e.define(result, tile::isFp8(to)
                                ? roundToFp8(e, op)
                                : widenFp8(e, e.registers(op->getOperand(0)), from, to));
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value v) { return e.registers(v); });
  Registers elements;
  for (int index : llvm::seq(tile::isTile(result) ? registersOf(tile::typeOf(result)) : 1)) {
    auto pick = [&](const Registers &operand) { return operand[index % operand.size()]; };
    elements.push_back(applyToElement(e, op, llvm::map_to_vector(operands, pick)));
  }
  if (isa<arith::TruncFOp>(op))
    packInPairs(e, elements, llvm::any_of(op->getUsers(), llvm::IsaPred<arith::ExtFOp>));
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

/// A role may still carry a scalar that only another has a use for.
void lower(Emitter &e, ub::PoisonOp op) {
  e.define(op, LLVM::PoisonOp::create(e.b, heldAs(op.getType())).getResult());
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

/// An edge that lies between a thread's registers, as that of a concatenation may, is known here.
void lower(Emitter &e, arith::CmpIOp op) {
  lowerElementwise(e, op);
  APInt edge;
  auto places = op.getLhs().getDefiningOp<tile::ExpandOp>();
  if (!places || !places.getSource().getDefiningOp<tile::ArangeOp>() ||
      op.getPredicate() != arith::CmpIPredicate::slt ||
      !matchPattern(op.getRhs(), m_ConstantInt(&edge)))
    return;
  SmallVector<int> offsets = spreadOf(places.getSource().getType(), 0).registerOffsets();
  const int64_t lastFirst = places.getSource().getType().getDimSize(0) - 1 - offsets.back();
  Registers answers = e.registers(op);
  for (auto [answer, offset] : llvm::zip_equal(answers, offsets))
    if (edge.sle(offset) || edge.sgt(offset + lastFirst))
      answer = Int(e.b, edge.sgt(offset), 1);
  e.define(op, answers);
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

void lower(Emitter &e, tile::WindowOp op) {
  Registers source = e.registers(op.getSource());
  e.define(op, llvm::map_to_vector(registersOf(op).value_or(SmallVector<int>()),
                                   [&](int index) { return source[index]; }));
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
