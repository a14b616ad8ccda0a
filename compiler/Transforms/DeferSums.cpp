#include "compiler/Transforms/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/ControlFlowSinkUtils.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln {

#define GEN_PASS_DEF_DEFERSUMS
#include "compiler/Transforms/Passes.h.inc"

namespace {

tile::ReduceOp asRowSum(Value value) {
  auto reduce = value.getDefiningOp<tile::ReduceOp>();
  bool matches = reduce && reduce.getCombiner() == tile::Combiner::Sum && reduce.getAxis() == 1;
  return matches ? reduce : nullptr;
}

/// The matrix that has, for each row of `sum`, a column for each thread's part of it.
RankedTensorType partsOf(tile::ReduceOp sum) {
  RankedTensorType source = sum.getSource().getType();
  SpreadAttr threads = spreadOf(source, 1).filter([](Digit d) { return !d.picksRegister(); });
  return laidOut(source.getElementType(), {spreadOf(source, 0), threads});
}

/// A total that a loop carries from zero, and changes only by adding row sums and by scaling. Both
/// are linear, so they hold for each thread's part of it.
class RunningSum {
public:
  RunningSum(scf::ForOp loop, BlockArgument total)
      : loop(loop), total(total), b(loop.getLoc(), loop) {}

  void defer() {
    OpOperand *init = loop.getTiedLoopInit(total);
    if (!matchPattern(init->get(), m_AnyZeroFloat()) ||
        !follow(*loop.getTiedLoopYieldedValue(total)) || !parts || !terms.contains(total) ||
        !llvm::all_of(terms, [&](Value term) { return isOtherwiseOnlyCompared(term); }))
      return;

    init->set(arith::ConstantOp::create(b, b.getZeroAttr(parts)));
    terms.insert(loop.getTiedLoopResult(total));
    for (OpOperand *factor : factors) {
      b.setInsertionPoint(factor->getOwner());
      factor->set(forEachPart(factor->get()));
    }
    for (Value term : terms)
      takeApart(term);
    if (llvm::none_of(spreadOf(parts, 1).getDigits(), std::mem_fn(&Digit::picksWarp)))
      for (auto branch : collect<scf::IfOp>(loop))
        decideByParts(branch);
  }

private:
  /// Whether `use` takes a value that is linear in the total and in row sums of one layout.
  bool follow(OpOperand &use) {
    Value term = use.get();
    links.insert(&use);
    if (!terms.insert(term) || term == total)
      return true;
    Operation *op = term.getDefiningOp();
    if (!op || !tile::isTile(term))
      return false;
    if (tile::ReduceOp sum = asRowSum(term)) {
      parts = parts ? parts : partsOf(sum);
      return parts == partsOf(sum);
    }
    if (auto branch = dyn_cast<scf::IfOp>(op)) {
      unsigned index = cast<OpResult>(term).getResultNumber();
      return follow(branch.thenYield()->getOpOperand(index)) &&
             follow(branch.elseYield()->getOpOperand(index));
    }
    if (isa<arith::MulFOp, math::FmaOp>(op))
      factors.insert(&op->getOpOperand(1));
    return isa<arith::AddFOp, arith::MulFOp, math::FmaOp>(op) &&
           llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
             return factors.contains(&operand) || follow(operand);
           });
  }

  bool isOtherwiseOnlyCompared(Value term) const {
    return asRowSum(term) || llvm::all_of(term.getUses(), [&](OpOperand &use) {
             return links.contains(&use) || isa<arith::CmpFOp>(use.getOwner());
           });
  }

  Value forEachPart(Value vector) {
    Type element = getElementTypeOrSelf(vector);
    Type column = laidOut(element, {spreadOf(parts, 0), SpreadAttr::get(b.getContext(), {})});
    return tile::BroadcastOp::create(b, parts.clone(element),
                                     tile::ExpandOp::create(b, column, vector, 1));
  }

  /// Uses that are no part of the sum still get the whole.
  void takeApart(Value term) {
    b.setInsertionPointAfterValue(term);
    Value own = term;
    if (tile::ReduceOp sum = asRowSum(term))
      own = FoldOp::create(b, parts, tile::Combiner::Sum, sum.getSource(), 1);
    auto whole = tile::ReduceOp::create(b, term.getType(), tile::Combiner::Sum, own, 1);
    for (OpOperand &use : llvm::make_early_inc_range(term.getUses()))
      if (use.getOwner() != whole)
        use.set(links.contains(&use) ? own : whole);
    own.setType(parts);
    wholes.insert(whole);
  }

  /// A row-wise branch may be taken needlessly, so it need not wait for a whole sum: if that of n
  /// parts is beyond a limit, one of them is beyond an nth of it. Null if `rows` asks no such
  /// thing.
  Value loosen(Value rows) {
    if (auto either = rows.getDefiningOp<arith::OrIOp>()) {
      Value lhs = loosen(either.getLhs()), rhs = loosen(either.getRhs());
      if (!lhs && !rhs)
        return {};
      return arith::OrIOp::create(b, lhs ? lhs : forEachPart(either.getLhs()),
                                  rhs ? rhs : forEachPart(either.getRhs()));
    }
    using enum arith::CmpFPredicate;
    auto test = rows.getDefiningOp<arith::CmpFOp>();
    if (!test || !wholes.contains(test.getLhs()) ||
        !llvm::is_contained({OGT, OGE, OLT, OLE}, test.getPredicate()))
      return {};
    auto nth = DenseElementsAttr::get(parts, 1.0F / static_cast<float>(parts.getDimSize(1)));
    Value limit =
        arith::MulFOp::create(b, forEachPart(test.getRhs()), arith::ConstantOp::create(b, nth));
    return arith::CmpFOp::create(b, test.getPredicate(), asRowSum(test.getLhs()).getSource(),
                                 limit);
  }

  void decideByParts(scf::IfOp branch) {
    auto any = branch.getCondition().getDefiningOp<tile::AnyRowOp>();
    if (!any)
      return;
    b.setInsertionPoint(any);
    Value rows = loosen(any.getRows());
    if (!rows)
      return;
    any.getRowsMutable().assign(rows);

    DominanceInfo dominance;
    controlFlowSink(
        branch->getRegions(), dominance,
        [&](Operation *op, Region *) {
          return op->getBlock() == branch->getBlock() &&
                 (isa<arith::OrIOp, arith::CmpFOp>(op) || isWhole(op));
        },
        [](Operation *op, Region *arm) { op->moveBefore(&arm->front().front()); });
  }

  bool isWhole(Operation *op) const {
    return isa<tile::ReduceOp>(op) && wholes.contains(op->getResult(0));
  }

  scf::ForOp loop;
  BlockArgument total;
  ImplicitLocOpBuilder b;
  RankedTensorType parts;
  SetVector<Value> terms;         ///< The total, the row sums, and all that is made of them.
  DenseSet<OpOperand *> links;    ///< Where one term takes another.
  SetVector<OpOperand *> factors; ///< Where a term is scaled.
  DenseSet<Value> wholes;
};

struct DeferSums : impl::DeferSumsBase<DeferSums> {
  void runOnOperation() override {
    for (auto loop : collect<scf::ForOp>(getOperation()))
      for (BlockArgument carried : loop.getRegionIterArgs())
        RunningSum(loop, carried).defer();
  }
};

} // namespace
} // namespace kiln
