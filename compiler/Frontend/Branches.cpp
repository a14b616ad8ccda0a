// Run-time choices. Each side is evaluated into a block of its own, and only the places where the
// two sides then differ become results.
#include "compiler/Frontend/Arithmetic.h"
#include "compiler/Frontend/Evaluator.h"
#include "compiler/Frontend/Rules.h"

using namespace mlir;

namespace kiln::frontend {
namespace {

/// One side of an `scf.if` whose result types are not known yet.
struct Side {
  std::unique_ptr<Block> block = std::make_unique<Block>();
  SmallVector<Value> results;

  template <typename Action>
  auto fill(Emitter &e, Action action) {
    OpBuilder::InsertionGuard guard(e);
    e.setInsertionPointToEnd(block.get());
    return action();
  }

  void addResult(Emitter &e, const Object &numeric, Type type) {
    results.push_back(fill(e, [&] { return e.coerce(numeric, type); }));
  }

  /// Whether it is cheap and harmless to run even when it is not chosen.
  bool isSpeculable() const {
    return llvm::all_of(*block,
                        [](Operation &op) { return op.getNumRegions() == 0 && isPure(&op); });
  }

  void moveInto(Emitter &e, Region &region) {
    fill(e, [&] { scf::YieldOp::create(e, results); });
    region.push_back(block.release());
  }
};

} // namespace

static scf::IfOp createIf(Emitter &e, Value condition, Side &then, Side &otherwise) {
  auto op = scf::IfOp::create(e, ValueRange(then.results).getTypes(), condition,
                              /*addThenBlock=*/false, /*addElseBlock=*/false);
  then.moveInto(e, op.getThenRegion());
  if (!otherwise.block->empty() || !otherwise.results.empty())
    otherwise.moveInto(e, op.getElseRegion());
  return op;
}

/// The type of a variable that is `a` on one side and `b` on the other, or null. Unlike operands,
/// variables are neither promoted nor broadcast.
static Type variableType(Emitter &e, const Object &a, const Object &b) {
  if (!a.isNumeric() || !b.isNumeric())
    return {};
  const Object &typed = a.isLiteral() ? b : a;
  Type type = e.typeWith(typed.shape(), e.dtypeOf(typed));
  if (a.isLiteral() && b.isLiteral())
    return e.dtypeOf(a) == type ? type : Type();
  return canHold(type, a) && canHold(type, b) ? type : Type();
}

void Evaluator::emitIf(const ast::If &branch, const Object &condition) {
  bool isRowWise = condition.isTile();
  if (isRowWise && (condition.shape().size() != 1 || !e.dtypeOf(condition).isInteger(1)))
    e.fail("a row-wise 'if' needs a bool tile of rank 1, not {0}; use where for single elements",
           describe(condition));

  Side then, otherwise;
  Variables before = scope->variables;
  Variables afterThen = then.fill(e, [&] { return runNested(branch.then); });
  scope->variables = std::move(before);
  Variables afterElse = otherwise.fill(e, [&] { return runNested(branch.otherwise); });

  Variables merged;
  std::vector<Difference> differences;
  for (const auto &[name, value] : afterThen)
    if (auto other = afterElse.find(name); other != afterElse.end())
      findDifferences(name.str(), merged[name] = value, other->second, differences);

  for (const auto &[path, a, b] : differences) {
    Type type = variableType(e, *a, *b);
    if (!type)
      e.fail("'{0}' is {1} if this condition holds, and {2} if not; {3}", path, describe(*a),
             describe(*b), adviceOnChange(*a, *b));
    if (isRowWise && (!a->isTile() || a->shape()[0] != condition.shape()[0]))
      e.fail("a branch on {0} rows may change only tiles of {0} rows, but '{1}' is {2}",
             condition.shape()[0], path, describeValueOf(type));
    then.addResult(e, *a, type);
    otherwise.addResult(e, *b, type);
  }

  Value test = condition.get<Value>();
  if (isRowWise) {
    checkRowWise(*then.block, condition.shape()[0], e.getLoc());
    checkRowWise(*otherwise.block, condition.shape()[0], e.getLoc());
    test = e.emit<tile::AnyRowOp>(e.getI1Type(), test);
  }
  scf::IfOp op = createIf(e, test, then, otherwise);
  for (auto [difference, result] : llvm::zip_equal(differences, op.getResults()))
    *difference.lhs = Value(result);

  afterThen.merge(afterElse);
  leaveNested(std::move(merged), afterThen, "first bound on only one side of a run-time branch");
}

/// Writes `c and x` and `c or x` as the logic that they are.
static Value select(Emitter &e, Value condition, Value ifTrue, Value ifFalse) {
  if (ifFalse == condition)
    return e.emit<arith::AndIOp>(condition, ifTrue);
  if (ifTrue == condition)
    return e.emit<arith::OrIOp>(condition, ifFalse);
  return e.emit<arith::SelectOp>(e.broadcast(condition, Object(ifTrue).shape()), ifTrue, ifFalse);
}

Object Evaluator::choose(const Object &condition, function_ref<Object()> ifTrue,
                         function_ref<Object()> ifFalse) {
  Object truth = truthOf(e, condition);
  if (const bool *known = truth.getIf<bool>())
    return *known ? ifTrue() : ifFalse();

  Side then, otherwise;
  Object chosen = then.fill(e, ifTrue), other = otherwise.fill(e, ifFalse);
  std::vector<Difference> differences;
  findDifferences("", chosen, other, differences);
  for (const auto &[path, a, b] : differences) {
    if (!a->isNumeric() || !b->isNumeric())
      e.fail("a run-time condition cannot choose between {0} and {1}", describe(*a), describe(*b));
    Type type = e.typeWith(e.commonShape({*a, *b}), e.commonDtype({*a, *b}));
    then.addResult(e, *a, type);
    otherwise.addResult(e, *b, type);
  }

  // Straight-line code lets later passes see through a mask that is written with `and` and `or`.
  Value test = truth.get<Value>();
  SmallVector<Value> results;
  if (then.isSpeculable() && otherwise.isSpeculable()) {
    for (Side *side : {&then, &otherwise})
      e.getBlock()->getOperations().splice(e.getInsertionPoint(), side->block->getOperations());
    for (auto [a, b] : llvm::zip_equal(then.results, otherwise.results))
      results.push_back(select(e, test, a, b));
  } else {
    llvm::append_range(results, createIf(e, test, then, otherwise).getResults());
  }
  for (auto [difference, result] : llvm::zip_equal(differences, results))
    *difference.lhs = result;
  return chosen;
}

} // namespace kiln::frontend
