// Run-time loops.
//
// Which values a loop carries cannot be read off its text: `state = state.step()` may change one
// field and keep another, a constant that later lines rely on. So the body is evaluated on trial,
// carrying nothing. Whatever it changed becomes a block argument, and the trial is run again, until
// one finds nothing new. That takes two trials for most loops, and the last one's ops are kept.
#include "compiler/Frontend/Evaluator.h"
#include "compiler/Frontend/Rules.h"

using namespace mlir;

namespace kiln::frontend {
namespace {

constexpr StringLiteral kBoundInLoop = "first bound inside a loop";

/// The body of an `scf.for` whose carried values are still being found.
class LoopBody {
public:
  LoopBody(Emitter &e, Variables before) : e(e), variables(std::move(before)) {
    block->addArgument(e.getI32Type(), e.getLoc());
  }

  /// Throws the last trial away, and runs `evaluate` from the variables at the top of the body.
  void tryOut(function_ref<Variables(Value trip, const Variables &)> evaluate) {
    block->clear();
    OpBuilder::InsertionGuard guard(e);
    e.setInsertionPointToEnd(block.get());
    after = evaluate(block->getArgument(0), variables);
  }

  /// Carries what the last trial changed. False if all of that was carried already.
  bool carryChanges() {
    size_t known = carried.size();
    for (const auto &[path, top, bottom] : changes()) {
      if (!top->isNumeric())
        refuse(path, *top, *bottom);
      if (!llvm::is_contained(carried, top))
        carry(*top);
    }
    return carried.size() > known;
  }

  /// Carries those of `names` that hold literals. False if there are none.
  bool carryLiterals(ArrayRef<StringRef> names) {
    size_t known = carried.size();
    for (auto &[name, value] : variables)
      if (value.isLiteral() && llvm::is_contained(names, name))
        carry(value);
    return carried.size() > known;
  }

  /// Emits the loop, and gives the variables after it.
  Variables finish(Value trips) {
    yield();
    for (tile::SkipUnlessOp skip : block->getOps<tile::SkipUnlessOp>())
      skip.getIterationMutable().assign(block->getArgument(0));
    Value zero = e.convert(0, e.getI32Type()), one = e.convert(1, e.getI32Type());
    auto op = scf::ForOp::create(e, zero, trips, one, initial);
    op.getBody()->erase();
    op.getRegion().push_back(block.release());
    for (auto [slot, result] : llvm::zip_equal(carried, op.getResults()))
      *slot = Value(result);
    return variables;
  }

  const Variables &variablesAtBottom() const { return after; }

private:
  std::vector<Difference> changes() {
    std::vector<Difference> differences;
    for (auto &[name, value] : variables)
      findDifferences(name.str(), value, after.at(name), differences);
    return differences;
  }

  void carry(Object &slot) {
    initial.push_back(e.convert(slot, e.dtypeOf(slot)));
    slot = Value(block->addArgument(initial.back().getType(), e.getLoc()));
    carried.push_back(&slot);
  }

  void yield() {
    OpBuilder::InsertionGuard guard(e);
    e.setInsertionPointToEnd(block.get());
    SmallVector<Value> next(block->getArguments().drop_front());
    for (const auto &[path, top, bottom] : changes()) {
      Type type = top->get<Value>().getType();
      if (!canHold(type, *bottom))
        refuse(path, *top, *bottom);
      next[llvm::find(carried, top) - carried.begin()] = e.coerce(*bottom, type);
    }
    scf::YieldOp::create(e, next);
  }

  [[noreturn]] void refuse(StringRef path, const Object &top, const Object &bottom) const {
    e.fail("'{0}' is {1} before this loop, and {2} after its body; {3}", path, describe(top),
           describe(bottom), adviceOnChange(top, bottom));
  }

  Emitter &e;
  std::unique_ptr<Block> block = std::make_unique<Block>();
  Variables variables; ///< At the top of the body.
  Variables after;
  std::vector<Object *> carried; ///< The places in `variables` that hold block arguments.
  SmallVector<Value> initial;
};

} // namespace

void Evaluator::emitRangeLoop(const ast::For &loop, Range range) {
  auto evaluateBody = [&](Value trip, const Variables &variables) {
    scope->variables = variables;
    Value offset = e.emit<arith::MulIOp>(trip, e.convert(std::abs(range.step), e.getI32Type()));
    bind(*loop.target, range.step > 0 ? e.emit<arith::AddIOp>(range.first, offset)
                                      : e.emit<arith::SubIOp>(range.first, offset));
    return runNested(loop.body);
  };

  LoopBody body(e, scope->variables);
  const int64_t opsBefore = opsEmitted;
  std::exception_ptr furthestMistake;
  int64_t furthest = -1;
  for (bool again = true; again;) {
    const int64_t stepsBefore = stepsSpent;
    opsEmitted = opsBefore;
    try {
      body.tryOut(evaluateBody);
    } catch (const Mistake &) {
      // The trial itself may be to blame: it takes `n = 0` for a constant, and so refuses `x // n`
      // before it reaches `n += 1`.
      if (stepsSpent - stepsBefore > furthest) {
        furthest = stepsSpent - stepsBefore;
        furthestMistake = std::current_exception();
      }
      if (!body.carryLiterals(loop.assigned))
        std::rethrow_exception(furthestMistake);
      continue;
    }
    furthest = -1;
    again = body.carryChanges();
  }
  leaveNested(body.finish(range.trips), body.variablesAtBottom(), kBoundInLoop);
}

void Evaluator::emitTicketLoop(const ast::For &loop, Tickets tickets) {
  auto op = tile::TicketsOp::create(e, tickets.count);
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToEnd(op.getBody());

  Variables before = scope->variables;
  bind(*loop.target, op.getTicket());
  Variables after = runNested(loop.body);
  for (const auto &[name, value] : before)
    if (!identical(value, after.at(name)))
      e.fail("tickets run in parallel, so this loop cannot change '{0}' from outside it; use a new "
             "name, or reduce_add",
             name);
  leaveNested(std::move(before), after, kBoundInLoop);
}

} // namespace kiln::frontend
