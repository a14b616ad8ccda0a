#include "compiler/Transforms/Intervals.h"

#include "compiler/Dialect/Tile/Tile.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kiln {
namespace {

/// The `d` of `x - x // d * d`, which is how `x % d` is written. Null for any other op.
Value divisorOfRemainder(Operation *op) {
  auto product = op->getOperand(1).getDefiningOp<arith::MulIOp>();
  if (!isa<arith::SubIOp>(op) || !product)
    return {};
  auto quotient = product.getLhs().getDefiningOp<arith::FloorDivSIOp>();
  bool fits =
      quotient && quotient.getLhs() == op->getOperand(0) && quotient.getRhs() == product.getRhs();
  return fits ? product.getRhs() : Value();
}

class Evaluator {
public:
  using Bounds = std::optional<Interval>;

  /// Within one iteration, where every scalar is at hand.
  explicit Evaluator(ImplicitLocOpBuilder &b) : b(b) {}

  Evaluator(ImplicitLocOpBuilder &b, scf::ForOp loop, Interval iterations) : b(b), loop(loop) {
    known.try_emplace(loop.getInductionVar(), iterations);
  }

  /// Sees only some `rows` of `height`, and leaves to `whole` what does not run down them.
  Evaluator(Evaluator &whole, Interval rows, int64_t height)
      : b(whole.b), loop(whole.loop), part(Part{&whole, rows, height}) {}

  /// A condition is the interval from "all are true" to "any is true".
  Interval truth(Value condition) {
    return bound(condition).value_or(Interval{Int(b, 0, 1), Int(b, 1, 1)});
  }

  Bounds bound(Value value) {
    if (auto found = known.find(value); found != known.end())
      return found->second;
    Bounds bounds = compute(value);
    known.try_emplace(value, bounds);
    return bounds;
  }

private:
  static constexpr int64_t kSafeAddend = int64_t{1} << 61, kSafeFactor = int64_t{1} << 31;

  struct Part {
    Evaluator *whole;
    Interval rows;
    int64_t height;
  };

  bool runsDown(Value value) const {
    return tile::isTile(value) && tile::typeOf(value).getDimSize(0) == part->height &&
           !value.getDefiningOp<tile::TransposeOp>();
  }

  Bounds compute(Value value) {
    auto type = dyn_cast<IntegerType>(getElementTypeOrSelf(value));
    if (!type)
      return {};
    if (part && !runsDown(value))
      return part->whole->bound(value);
    if (APInt constant; matchPattern(value, m_ConstantInt(&constant)))
      return exactly(Int(b, constant.getSExtValue(), type.getWidth()));
    if (!tile::isTile(value) && (!loop || loop.isDefinedOutsideOfLoop(value)))
      return exactly(Int(b, value));

    Operation *op = value.getDefiningOp();
    if (!op)
      return {};
    if (part && isa<tile::ArangeOp>(op))
      return part->rows;
    if (isa<tile::SplatOp, tile::ExpandOp, tile::BroadcastOp, tile::TransposeOp>(op))
      return bound(op->getOperand(0));
    if (isa<tile::ArangeOp>(op))
      return Interval{Int(b, 0), Int(b, tile::typeOf(value).getNumElements() - 1)};
    if (isa<math::AbsIOp, arith::ExtSIOp>(op))
      return unary(op, bound(op->getOperand(0)));
    if (isa<arith::SelectOp>(op))
      return choose(truth(op->getOperand(0)), bound(op->getOperand(1)), bound(op->getOperand(2)));
    if (!isa<arith::ArithDialect>(op->getDialect()) || op->getNumOperands() != 2)
      return {};
    if (getElementTypeOrSelf(op->getOperand(0)).isInteger(1))
      return logic(op, truth(op->getOperand(0)), truth(op->getOperand(1)));

    Value divisor = divisorOfRemainder(op);
    Bounds lhs = bound(op->getOperand(0)), rhs = bound(divisor ? divisor : op->getOperand(1));
    if (!lhs || !rhs)
      return {};
    if (auto comparison = dyn_cast<arith::CmpIOp>(op))
      return compare(comparison.getPredicate(), *lhs, *rhs);
    return divisor ? remainder(*lhs, *rhs) : arithmetic(op, *lhs, *rhs);
  }

  Bounds unary(Operation *op, Bounds x) {
    if (!x)
      return {};
    if (isa<math::AbsIOp>(op))
      return unlessWrapped({x->low.max(x->high * -1).max(0), x->high.max(x->low * -1)}, *x,
                           kSafeAddend);
    auto widen = [&](Int end) {
      return Int(b, b.createOrFold<arith::ExtSIOp>(getElementTypeOrSelf(op->getResult(0)), end));
    };
    return isExact(*x) ? exactly(widen(x->low)) : Interval{widen(x->low), widen(x->high)};
  }

  static Bounds choose(Interval condition, Bounds x, Bounds y) {
    if (!x || !y)
      return {};
    if (Value(x->low).getType().isInteger(1))
      return either(both(condition, *x), both(negate(condition), *y));
    auto pick = [&](Int first, Int second, Int mixed) {
      return condition.low.select(first, condition.high.select(mixed, second));
    };
    return Interval{pick(x->low, y->low, x->low.min(y->low)),
                    pick(x->high, y->high, x->high.max(y->high))};
  }

  Bounds arithmetic(Operation *op, Interval x, Interval y) {
    if (isExact(x) && isExact(y)) {
      Value lhs = x.low;
      Operation *scalar =
          b.create(op->getLoc(), op->getName().getIdentifier(), {lhs, y.low}, lhs.getType());
      return exactly(Int(b, scalar->getResult(0)));
    }
    if (isa<arith::AddIOp>(op))
      return unlessWrapped({x.low + y.low, x.high + y.high}, {x, y}, kSafeAddend);
    if (isa<arith::SubIOp>(op))
      return unlessWrapped({x.low - y.high, x.high - y.low}, {x, y}, kSafeAddend);
    if (isa<arith::MinSIOp>(op))
      return Interval{x.low.min(y.low), x.high.min(y.high)};
    if (isa<arith::MaxSIOp>(op))
      return Interval{x.low.max(y.low), x.high.max(y.high)};
    if (isa<arith::MulIOp>(op) && isExact(x))
      std::swap(x, y);
    if (!isExact(y))
      return {};
    auto betweenEnds = [&]<typename Op>(Op) {
      Int first = x.low.apply<Op>(y.low), last = x.high.apply<Op>(y.low);
      return Interval{first.min(last), first.max(last)};
    };
    return TypeSwitch<Operation *, Bounds>(op)
        .Case([&](arith::MulIOp product) {
          return unlessWrapped(betweenEnds(product), {x, y}, kSafeFactor);
        })
        .Case<arith::FloorDivSIOp, arith::CeilDivSIOp>(betweenEnds)
        .Default(std::nullopt);
  }

  /// It rises with `x` as long as the quotient stays the same.
  Bounds remainder(Interval x, Interval divisor) {
    if (!isExact(divisor))
      return {};
    Int d = divisor.low, quotient = x.low.apply<arith::FloorDivSIOp>(d), whole = quotient * d;
    if (isExact(x))
      return exactly(x.low - whole);
    Int rises = quotient.equals(x.high.apply<arith::FloorDivSIOp>(d));
    return Interval{rises.select(x.low - whole, d.min(-1) + 1),
                    rises.select(x.high - whole, d.max(1) - 1)};
  }

  /// Arithmetic in 64 bits may wrap, as a hash does, and then give any number. `result` holds only
  /// while its operands are no further than `limit` from zero.
  Interval unlessWrapped(Interval result, ArrayRef<Interval> operands, int64_t limit) {
    if (!Value(result.low).getType().isInteger(64))
      return result;
    Int isSafe(b, 1, 1);
    for (Interval operand : operands)
      isSafe = isSafe & (operand.low >= -limit) & (operand.high <= limit);
    return {isSafe.select(result.low, INT64_MIN), isSafe.select(result.high, INT64_MAX)};
  }

  static Bounds compare(arith::CmpIPredicate predicate, Interval x, Interval y) {
    using enum arith::CmpIPredicate;
    auto less = [](Interval l, Interval r) { return Interval{l.high < r.low, l.low < r.high}; };
    switch (predicate) {
    case slt:
      return less(x, y);
    case sgt:
      return less(y, x);
    case sge:
      return negate(less(x, y));
    case sle:
      return negate(less(y, x));
    case ne:
      return either(less(x, y), less(y, x));
    case eq:
      return negate(either(less(x, y), less(y, x)));
    default:
      return {};
    }
  }

  static Bounds logic(Operation *op, Interval x, Interval y) {
    if (isa<arith::AndIOp>(op))
      return both(x, y);
    if (isa<arith::OrIOp>(op))
      return either(x, y);
    if (isa<arith::XOrIOp>(op))
      return either(both(x, negate(y)), both(negate(x), y));
    return {};
  }

  static Interval exactly(Int value) { return {value, value}; }
  static bool isExact(Interval x) { return Value(x.low) == Value(x.high); }
  static Interval negate(Interval x) { return {!x.high, !x.low}; }
  static Interval both(Interval x, Interval y) { return {x.low & y.low, x.high & y.high}; }
  static Interval either(Interval x, Interval y) { return {x.low | y.low, x.high | y.high}; }

  ImplicitLocOpBuilder &b;
  scf::ForOp loop;
  std::optional<Part> part;
  DenseMap<Value, Bounds> known;
};

} // namespace

Verdict judgeMask(ImplicitLocOpBuilder &b, Value mask, scf::ForOp loop, Interval iterations,
                  std::optional<Interval> rows) {
  Evaluator whole(b, loop, iterations);
  Interval truth = rows ? Evaluator(whole, *rows, tile::typeOf(mask).getDimSize(0)).truth(mask)
                        : whole.truth(mask);
  return {.all = truth.low, .any = truth.high};
}

Verdict judgeMask(ImplicitLocOpBuilder &b, Value mask) {
  Interval truth = Evaluator(b).truth(mask);
  return {.all = truth.low, .any = truth.high};
}

std::optional<Interval> boundsOf(ImplicitLocOpBuilder &b, Value integers) {
  return Evaluator(b).bound(integers);
}

} // namespace kiln
