// Loops and branches stay as they are, carrying registers in place of tiles.

#include "compiler/Lanes/Emitter.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lanes {
namespace {

/// Narrow elements cross a block's edge several to a word, or each would take a register.
int elementsToAWord(Type type) {
  auto tile = dyn_cast<RankedTensorType>(type);
  int count = !tile ? 1 : tile::isFp8(tile) ? 4 : tile.getElementTypeBitWidth() == 16 ? 2 : 1;
  return count > 1 && registersOf(tile) % count == 0 ? count : 1;
}

SmallVector<Type> flatTypes(TypeRange types) {
  SmallVector<Type> flat;
  for (Type type : types) {
    Type word = IntegerType::get(type.getContext(), 32);
    if (auto tile = dyn_cast<RankedTensorType>(type); elementsToAWord(type) > 1)
      flat.append(registersOf(tile) / elementsToAWord(type), word);
    else if (tile)
      flat.append(registersOf(tile), heldAs(tile.getElementType()));
    else if (isa<SlotType, SharedType>(type))
      flat.append(isa<SlotType>(type) ? 2 : 1, word);
    else
      flat.push_back(heldAs(type));
  }
  return flat;
}

} // namespace

Registers flatten(Emitter &e, ValueRange values) {
  Registers flat;
  for (Value value : values) {
    Registers registers = e.registers(value);
    if (int count = elementsToAWord(value.getType()); count == 1)
      llvm::append_range(flat, registers);
    else
      for (size_t index = 0; index < registers.size(); index += count)
        flat.push_back(packAll(e.b, ValueRange(registers).slice(index, count)));
  }
  return flat;
}

void defineFlat(Emitter &e, ValueRange values, ValueRange flat) {
  for (Value value : values) {
    ValueRange own = flat.take_front(flatTypes(value.getType()).size());
    flat = flat.drop_front(own.size());
    Registers registers;
    if (elementsToAWord(value.getType()) == 1)
      registers = own;
    else
      for (Value word : own)
        llvm::append_range(registers, unpackAll(e.b, word, getElementTypeOrSelf(value)));
    e.define(value, registers);
  }
}

/// Lowers a block where the builder stands, and gives what its terminator hands on.
static Registers lowerBody(Emitter &e, Block &block, ValueRange arguments) {
  defineFlat(e, block.getArguments(), arguments);
  e.lowerBlock(block);
  return flatten(e, block.getTerminator()->getOperands());
}

void lower(Emitter &e, scf::ForOp op) {
  auto loop = scf::ForOp::create(
      e.b, e.integer(op.getLowerBound()), e.integer(op.getUpperBound()), e.integer(op.getStep()),
      flatten(e, op.getInitArgs()), [&](OpBuilder &, Location, Value, ValueRange) {
        scf::YieldOp::create(e.b, lowerBody(e, *op.getBody(), e.b.getBlock()->getArguments()));
      });
  defineFlat(e, op.getResults(), loop.getResults());
}

void lower(Emitter &e, scf::IfOp op) {
  auto branch = scf::IfOp::create(e.b, flatTypes(op.getResultTypes()), e.integer(op.getCondition()),
                                  /*addThenBlock=*/false, /*addElseBlock=*/false);
  for (auto [from, to] : llvm::zip(op->getRegions(), branch->getRegions())) {
    if (from.empty())
      continue;
    OpBuilder::InsertionGuard guard(e.b);
    e.b.createBlock(&to);
    scf::YieldOp::create(e.b, lowerBody(e, from.front(), {}));
  }
  defineFlat(e, op.getResults(), branch.getResults());
}

void lower(Emitter &e, scf::WhileOp op) {
  auto loop = scf::WhileOp::create(
      e.b, flatTypes(op.getResultTypes()), flatten(e, op.getInits()),
      [&](OpBuilder &, Location, ValueRange arguments) {
        Registers verdict = lowerBody(e, *op.getBeforeBody(), arguments);
        scf::ConditionOp::create(e.b, verdict.front(), ValueRange(verdict).drop_front());
      },
      [&](OpBuilder &, Location, ValueRange arguments) {
        scf::YieldOp::create(e.b, lowerBody(e, *op.getAfterBody(), arguments));
      });
  defineFlat(e, op.getResults(), loop.getResults());
}

void lower(Emitter &e, pipe::NextTicketOp op, function_ref<Int(Value, Int)> draw) {
  if (e.drawsFirstTicket)
    return e.define(op, Value(draw(e.arguments.ticketCounter(e.launch), Int(e.b, 1, 1))));
  if (!op.getPrevious())
    return e.define(op, Value(e.machine.block()));
  Int drawn = e.integer(op.getPrevious());
  if (e.launch.ticketCounterOffset >= 0) {
    Value counter = e.arguments.ticketCounter(e.launch);
    Int isGiven = !Int(e.b, LLVM::PtrToIntOp::create(e.b, e.b.getI64Type(), counter)).equals(0);
    drawn = isGiven.select(draw(counter, isGiven), drawn);
  }
  e.define(op, Value(e.machine.blocks() + drawn));
}

void keepRolled(scf::ForOp loop) {
  MLIRContext *context = loop.getContext();
  auto never =
      LLVM::LoopUnrollAttr::get(context, BoolAttr::get(context, true), {}, {}, {}, {}, {}, {});
  loop->setAttr("loop_annotation",
                LLVM::LoopAnnotationAttr::get(context, {}, {}, {}, never, {}, {}, {}, {}, {}, {},
                                              {}, {}, {}, {}, {}));
}

void emitLoop(Emitter &e, Int end, int step, function_ref<void(Int)> body) {
  keepRolled(scf::ForOp::create(e.b, e.constant(0), end, e.constant(step), ValueRange(),
                                [&](OpBuilder &, Location, Value index, ValueRange) {
                                  body(Int(e.b, index));
                                  scf::YieldOp::create(e.b);
                                }));
}

void emitIf(Emitter &e, Int condition, function_ref<void()> then, function_ref<void()> otherwise) {
  auto branch = scf::IfOp::create(e.b, condition, /*withElseRegion=*/static_cast<bool>(otherwise));
  OpBuilder::InsertionGuard guard(e.b);
  e.b.setInsertionPointToStart(branch.thenBlock());
  then();
  if (otherwise) {
    e.b.setInsertionPointToStart(branch.elseBlock());
    otherwise();
  }
}

Registers emitChoice(Emitter &e, Int condition, function_ref<Registers()> then,
                     function_ref<Registers()> otherwise) {
  auto yielding = [&](function_ref<Registers()> arm) {
    return [&e, arm](OpBuilder &, Location) { scf::YieldOp::create(e.b, arm()); };
  };
  return ValueRange(
      scf::IfOp::create(e.b, condition, yielding(then), yielding(otherwise)).getResults());
}

} // namespace kiln::lanes
