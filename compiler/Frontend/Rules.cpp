#include "compiler/Frontend/Rules.h"

#include "compiler/Frontend/Emitter.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kiln::frontend {

bool canHold(Type type, const Object &object) {
  if (object.isLiteral())
    return type.isIntOrFloat() && familyOf(object.dtype(type.getContext())) <= familyOf(type);
  return object.is<Value>() && object.get<Value>().getType() == type;
}

StringRef adviceOnChange(const Object &from, const Object &to) {
  if (!from.isNumeric() || !to.isNumeric())
    return "only numbers and tiles can change at run time";
  return from.shape() == to.shape() ? "give both one dtype with .to" : "give both one shape";
}

/// In the order of the source. A walk's callback must not throw, so checks loop over this instead.
template <typename Op>
static SmallVector<Op> collect(Block &block) {
  SmallVector<Op> ops;
  block.walk<WalkOrder::PreOrder>([&](Op op) { ops.push_back(op); });
  return ops;
}

/// What `op` is in the source, if it reaches across rows; otherwise "".
static StringRef crossingOfRows(Operation *op, int64_t rows) {
  return llvm::TypeSwitch<Operation *, StringRef>(op)
      .Case([](tile::LoadOp) { return "a load"; })
      .Case<tile::StoreOp, tile::AddInOrderOp>([](auto) { return "a store"; })
      .Case<tile::DotOp, tile::DotSumOp>([](auto) { return "a dot"; })
      .Case([](tile::ScanOp) { return "a running sum"; })
      .Case([](tile::TotalOp) { return "a reduction to a scalar"; })
      .Case([](tile::ArriveOp) { return "'arrive'"; })
      .Case<tile::SayOp, tile::TellOp>([](auto) { return "'print' or 'assert'"; })
      .Case([](tile::PoolOp) { return "'pool'"; })
      .Case([](tile::TransposeOp) { return "a transpose"; })
      .Case([](tile::WindowOp) { return "a slice, a concatenation or a running sum"; })
      .Case<scf::ForOp, tile::TicketsOp>([](auto) { return "a loop"; })
      .Case([](tile::ReduceOp reduce) {
        return reduce.getAxis() == 0 ? "a reduction along axis 0" : "";
      })
      .Case([&](tile::AnyRowOp any) {
        return any.getRows().getType().getDimSize(0) == rows ? ""
                                                             : "a branch on another number of rows";
      })
      .Default(StringRef());
}

void checkRowWise(Block &side, int64_t rows, Location branch) {
  DenseSet<Value> reduced; // What this side computes from its own reductions, one for each row.
  for (Operation *op : collect<Operation *>(side)) {
    StringRef what = crossingOfRows(op, rows);
    if (isa<tile::ReduceOp>(op) ||
        llvm::any_of(op->getOperands(), [&](Value value) { return reduced.contains(value); })) {
      reduced.insert_range((isa<scf::YieldOp>(op) ? op->getParentOp() : op)->getResults());
      if (auto expand = dyn_cast<tile::ExpandOp>(op); expand && expand.getAxis() == 0)
        what = "a reduction's result that is turned into a row";
    }
    if (!what.empty())
      throw Mistake(op->getLoc(), "a row-wise branch cannot hold {0}; move it out of the branch",
                    what)
          .withNote(branch, "this condition is a tile, so the branch is row-wise");
  }
}

static void checkTickets(func::FuncOp kernel) {
  SmallVector<tile::TicketsOp> loops = collect<tile::TicketsOp>(kernel.front());
  if (loops.empty())
    throw Mistake(kernel.getLoc(), "kernel '{0}' needs a loop 'for ticket in tickets(count):'",
                  kernel.getName());
  if (loops.size() > 1)
    throw Mistake(loops[1].getLoc(), "a kernel has only one loop over tickets")
        .withNote(loops[0].getLoc(), "the first is here");
  if (loops[0]->getParentOp() != kernel)
    throw Mistake(loops[0].getLoc(),
                  "the loop over tickets cannot be inside a run-time branch or loop");
}

static void checkStores(func::FuncOp kernel) {
  for (Operation *op : collect<Operation *>(kernel.front()))
    if (tile::isWrite(op) && !op->getParentOfType<tile::TicketsOp>())
      throw Mistake(op->getLoc(), "{0} must be inside the loop over tickets",
                    isa<tile::ArriveOp>(op) ? "'arrive'" : "a store");
}

/// What may differ from one member of a crew to the next.
static DenseSet<Value> ownValues(func::FuncOp kernel) {
  SetVector<Value> own;
  for (Operation *op : collect<Operation *>(kernel.front()))
    if (isa<tile::MemberOp, tile::PoolOp>(op))
      own.insert_range(op->getResults());
  for (size_t next = 0; next < own.size(); ++next)
    for (OpOperand &use : Value(own[next]).getUses()) {
      Operation *user = use.getOwner();
      Operation *op = isa<scf::YieldOp>(user) ? user->getParentOp() : user;
      auto loop = dyn_cast<scf::ForOp>(op);
      size_t first = op == user && loop ? loop.getNumControlOperands() : 0;
      if ((op == user && !loop) || use.getOperandNumber() < first) {
        own.insert_range(op->getResults());
        continue;
      }
      own.insert(op->getResult(use.getOperandNumber() - first));
      if (loop)
        own.insert(loop.getRegionIterArg(use.getOperandNumber() - first));
    }
  return {own.begin(), own.end()};
}

/// Members wait for one another at these, so one that went another way would hang the rest.
static void checkCrewMeets(func::FuncOp kernel) {
  const DenseSet<Value> own = ownValues(kernel);
  auto differ = [&](ValueRange values) {
    return llvm::any_of(values, [&](Value value) { return own.contains(value); });
  };
  for (Operation *op : collect<Operation *>(kernel.front())) {
    if (isa<tile::ArriveOp, tile::SkipTicketUnlessOp>(op) && differ(op->getOperands()))
      throw Mistake(op->getLoc(), "this must be the same for the whole crew");
    if (isa<tile::AddInOrderOp>(op) && tile::crewOf(kernel) > 1)
      throw Mistake(op->getLoc(), "a crew cannot 'add_in_order'");
    if (!isa<tile::PoolOp, tile::ArriveOp>(op))
      continue;
    for (Operation *outer = op->getParentOp(); outer != kernel; outer = outer->getParentOp())
      if (differ(outer->getOperands().take_front(isa<scf::ForOp>(outer) ? 2 : 1)))
        throw Mistake(op->getLoc(), "the whole crew must come here together")
            .withNote(outer->getLoc(), "its members may part here");
  }
}

void checkKernel(func::FuncOp kernel) {
  checkTickets(kernel);
  checkStores(kernel);
  checkCrewMeets(kernel);
  for (tile::SkipUnlessOp skip : collect<tile::SkipUnlessOp>(kernel.front()))
    if (!isa<scf::ForOp>(skip->getParentOp()))
      throw Mistake(
          skip.getLoc(),
          "'skip_unless' must be directly in the body of a range loop or of the loop over tickets");
}

} // namespace kiln::frontend
