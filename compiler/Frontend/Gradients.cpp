// `backpropagate`: reverse-mode differentiation of ops that have already been emitted.
//
// It walks back from the result, gives each float on the way the sum of what its users pass to it,
// and reuses the forward values where a derivative needs them. Gradients are f32 tiles throughout.
// That of a scalar has one element, since a scalar may not depend on a tile.
#include "compiler/Frontend/Arithmetic.h"
#include "compiler/Frontend/Builtins.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

using namespace mlir;

namespace kiln::frontend {
namespace {

using enum Operator;

bool isFloat(Value value) { return isa<FloatType>(getElementTypeOrSelf(value)); }

/// Marks what `with_gradient_of(value, other)` emits: a select that always gives `value`. So it
/// folds away once it has been differentiated, and `other` with it.
constexpr StringLiteral kDiverts = "kiln.diverts_gradient";

/// The floats that a small change of `value` can come from.
SmallVector<Value> inputsOf(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || isa<math::FloorOp>(op))
    return {};
  if (op->hasAttr(kDiverts))
    return {cast<arith::SelectOp>(op).getFalseValue()};
  SmallVector<Value> inputs(op->getOperands());
  for (Region &region : op->getRegions())
    for (Block &block : region)
      llvm::append_range(inputs, block.getTerminator()->getOperands());
  return llvm::filter_to_vector(inputs, isFloat);
}

/// The chain rule for one op.
class Derivative {
public:
  /// `g` is the gradient of the op's result.
  Derivative(Emitter &e, Value result, Value g)
      : e(e), op(result.getDefiningOp()), y(result), g(g) {}

  /// What the op passes to one of its operands. Null if it has no derivative.
  Value toward(OpOperand &operand) {
    Value x = operand.get();
    unsigned place = operand.getOperandNumber();
    auto other = [&] { return op->getOperand(1 - place); };
    return TypeSwitch<Operation *, Value>(op)
        .Case<arith::AddFOp, arith::ExtFOp, arith::TruncFOp>([&](auto) { return g; })
        .Case([&](arith::NegFOp) { return negate(g); })
        .Case([&](arith::SubFOp) { return place == 0 ? g : negate(g); })
        .Case([&](arith::MulFOp) { return apply(Multiply, g, other()); })
        .Case([&](math::FmaOp) { return place == 2 ? g : apply(Multiply, g, other()); })
        .Case([&](arith::DivFOp divide) {
          Value share = apply(Divide, g, divide.getRhs());
          return place == 0 ? share : negate(apply(Multiply, share, y));
        })
        .Case([&](math::SqrtOp) { return apply(Divide, g, apply(Multiply, y, 2.0)); })
        .Case([&](math::TanhOp) {
          Value slope = e.emit<math::FmaOp>(negate(y), y, e.coerce(1.0, y.getType()));
          return apply(Multiply, g, slope);
        })
        .Case([&](math::Exp2Op) { return apply(Multiply, g, apply(Multiply, y, kLn2)); })
        .Case([&](math::Log2Op) { return apply(Divide, g, apply(Multiply, x, kLn2)); })
        .Case([&](math::AbsFOp) {
          return where(apply(Greater, x, 0.0), g, where(apply(Less, x, 0.0), negate(g), 0.0));
        })
        .Case<arith::MaxNumFOp, arith::MinNumFOp>([&](auto) {
          Value share = where(apply(Equal, x, other()), apply(Multiply, g, 0.5), g);
          return where(apply(Equal, x, y), share, 0.0);
        })
        .Case([&](arith::SelectOp select) {
          Value mask = select.getCondition();
          return place == 1 ? where(mask, g, 0.0) : where(mask, 0.0, g);
        })
        .Case([&](tile::TransposeOp) { return e.emit<tile::TransposeOp>(gradientType(x), g); })
        .Case([&](tile::ExpandOp expand) { return sum(g, expand.getAxis()); })
        .Case([&](tile::BroadcastOp) { return sumTo(tile::typeOf(x).getShape(), g); })
        .Case([&](tile::ReduceOp reduce) { // As when a vector of one element is stretched.
          uint32_t axis = reduce.getAxis();
          return tile::typeOf(x).getDimSize(axis) == 1 ? expand(g, axis) : Value();
        })
        .Case([&](tile::SplatOp) {
          Value matrix = tile::typeOf(g).getRank() == 2 ? g : expand(g, 1);
          return sum(sumTo({1, 1}, matrix), 0);
        })
        .Default(Value());
  }

  /// The same, but zero wherever the gradient is, even if the slope there is not finite.
  Value guardedToward(OpOperand &operand) {
    Value term = toward(operand);
    bool scales = isa<arith::MulFOp, arith::DivFOp>(op) || isa<math::MathDialect>(op->getDialect());
    return scales ? where(apply(Equal, g, 0.0), 0.0, term) : term;
  }

private:
  static constexpr double kLn2 = std::numbers::ln2;

  Type gradientType(Value tile) { return tile::typeOf(tile).clone(e.getF32Type()); }
  Value negate(Value x) { return e.emit<arith::NegFOp>(x); }
  Value apply(Operator kind, Value a, const Object &b) {
    return binary(e, kind, a, b).get<Value>();
  }

  Value where(Value mask, const Object &a, const Object &b) {
    Value condition = e.broadcast(mask, tile::typeOf(g).getShape());
    Value ifTrue = e.coerce(a, g.getType()), ifFalse = e.coerce(b, g.getType());
    return e.emit<arith::SelectOp>(condition, ifTrue, ifFalse);
  }

  Value expand(Value vector, uint32_t axis) {
    SmallVector<int64_t, 2> shape(2, tile::typeOf(vector).getDimSize(0));
    shape[axis] = 1;
    return e.emit<tile::ExpandOp>(e.typeWith(shape, e.getF32Type()), vector, axis);
  }

  Value sum(Value matrix, uint32_t axis) {
    if (auto made = matrix.getDefiningOp<tile::ExpandOp>(); made && made.getAxis() == axis)
      return made.getSource();
    Type type = e.typeWith(tile::typeOf(matrix).getDimSize(1 - axis), e.getF32Type());
    return e.emit<tile::ReduceOp>(type, tile::Combiner::Sum, matrix, axis);
  }

  Value sumTo(ArrayRef<int64_t> shape, Value matrix) {
    for (uint32_t axis : {1, 0})
      if (tile::typeOf(matrix).getDimSize(axis) != shape[axis])
        matrix = expand(sum(matrix, axis), axis);
    return matrix;
  }

  Emitter &e;
  Operation *op;
  Value y, g;
};

class Backpropagation {
public:
  /// `targets` maps each view whose gradient is wanted to the view that collects it.
  Backpropagation(Emitter &e, Value source, DenseMap<Value, Value> targets)
      : e(e), source(source), targets(std::move(targets)) {}

  /// The gradient at the source, or null if `result` does not depend on it.
  Value run(Value result, Value gradient) && {
    findPath(result);
    gradients[result] = gradient;
    for (Value value : llvm::reverse(path)) {
      if (value == source)
        continue;
      if (auto load = value.getDefiningOp<tile::LoadOp>())
        addToTarget(load);
      else
        passOn(value);
    }
    return gradients.lookup(source);
  }

private:
  bool isLearned(Value value) const {
    auto load = value.getDefiningOp<tile::LoadOp>();
    return value != source && load && targets.contains(load.getView());
  }

  /// A depth-first search, on a stack of its own since a chain of ops can be very long.
  void findPath(Value result) {
    DenseSet<Value> done;
    for (SmallVector<Value> stack{result}; !stack.empty();) {
      Value value = stack.back();
      SmallVector<Value> inputs = value == source ? SmallVector<Value>() : inputsOf(value);
      auto *next = llvm::find_if(inputs, [&](Value input) { return !done.contains(input); });
      if (next != inputs.end()) {
        stack.push_back(*next);
        continue;
      }
      // The body of a loop has no op around it until the whole of it is evaluated.
      if (value != source && isa<BlockArgument>(value) && !value.getParentBlock()->getParentOp())
        refuse(value.getLoc(), "a value that this loop carries");
      auto follows = [&](const auto &others) {
        return llvm::any_of(inputs, [&](Value input) { return others.contains(input); });
      };
      if (isLearned(value) || follows(fromLearned))
        fromLearned.insert(value);
      if (value == source || isLearned(value) || follows(path))
        path.insert(value);
      done.insert(stack.pop_back_val());
    }
  }

  void passOn(Value value) {
    Operation *op = value.getDefiningOp();
    if (op->getNumRegions() != 0)
      refuse(op->getLoc(), isa<scf::IfOp>(op) ? "a run-time branch" : "a run-time loop");
    if (op->hasAttr(kDiverts))
      return accumulate(inputsOf(value).front(), gradients.at(value));
    for (OpOperand &operand : op->getOpOperands()) {
      if (!path.contains(operand.get()))
        continue;
      Derivative derivative(e, value, gradients.at(value));
      Value term = fromLearned.contains(operand.get()) ? derivative.guardedToward(operand)
                                                       : derivative.toward(operand);
      if (!term)
        refuse(op->getLoc(), isa<tile::DotOp>(op) ? "a dot" : "a reduction");
      accumulate(operand.get(), term);
    }
  }

  void accumulate(Value value, Value term) {
    Value &total = gradients[value];
    total = total ? e.emit<arith::AddFOp>(total, term) : term;
  }

  void addToTarget(tile::LoadOp load) {
    tile::Access access = tile::Access::of(load);
    access.view = targets.at(load.getView());
    Value pick;
    if (!tile::isTile(load)) {
      static constexpr int32_t kFirstAxis = 0;
      pick = e.coerce(0, e.typeWith({1}, e.getI32Type()));
      access.picks = pick;
      access.pickedAxes = kFirstAxis;
    }
    access.create<tile::StoreOp>(e, gradients.at(load),
                                 e.getAttr<tile::CombinerAttr>(tile::Combiner::Sum));
  }

  [[noreturn]] void refuse(Location loc, StringRef what) const {
    throw Mistake(loc, "cannot differentiate through {0}, only through element-wise arithmetic",
                  what)
        .withNote(e.getLoc(), "the gradient is asked for here");
  }

  Emitter &e;
  Value source;
  DenseMap<Value, Value> targets;
  /// The values between the result and what is wanted, each after its inputs.
  llvm::SetVector<Value> path;
  /// Those that a target's load leads to. Their gradients end in sums, which one NaN from an
  /// element that the kernel has masked out would spoil.
  DenseSet<Value> fromLearned;
  DenseMap<Value, Value> gradients;
};

} // namespace

static DenseMap<Value, Value> targetsArgument(Emitter &e, const Object &into) {
  auto isWholeView = [](const Object &object) {
    return object.is<View>() && llvm::all_of(object.parts(), std::mem_fn(&Object::is<None>));
  };
  DenseMap<Value, Value> targets;
  for (const Object &pair : itemsOf(into)) {
    if (!pair.is<Tuple>() || pair.parts().size() != 2 || !llvm::all_of(pair.parts(), isWholeView))
      e.fail("'into' is a tuple of (view, gradient view) pairs, neither of them indexed; found {0}",
             describe(pair));
    const auto &view = pair.parts()[0].get<View>(), &target = pair.parts()[1].get<View>();
    if (!isa<FloatType>(view.dtype()))
      e.fail("{0} has no gradient", describe(view));
    if (!target.dtype().isF32() || target.indices.size() != view.indices.size())
      e.fail("the gradient of {0} needs an f32 view of that rank, not {1}", describe(view),
             describe(target));
    if (!targets.try_emplace(view.root, target.root).second)
      e.fail("'into' names one view twice");
  }
  return targets;
}

static Object backpropagate(Emitter &e, const Objects &args) {
  const Object &result = args[0], &gradient = args[1], &source = args[2];
  for (const Object *end : {&result, &source})
    if (!end->isTile() || !isFloat(end->get<Value>()))
      e.fail("'backpropagate' needs a float tile for its {0}, not {1}",
             end == &result ? "result" : "source", describe(*end));
  Type type = e.typeWith(result.shape(), e.getF32Type());
  if (!gradient.isTile() || gradient.get<Value>().getType() != type)
    e.fail("this result's gradient must be {0}, not {1}", describeValueOf(type),
           describe(gradient));

  Value found = Backpropagation(e, source.get<Value>(), targetsArgument(e, args[3]))
                    .run(result.get<Value>(), gradient.get<Value>());
  return found ? found : e.coerce(0.0, e.typeWith(source.shape(), e.getF32Type()));
}

static Object withGradientOf(Emitter &e, const Objects &args) {
  e.requireNumeric("with_gradient_of", args);
  SmallVector<int64_t, 2> shape = e.commonShape(args);
  Type type = e.typeWith(shape, e.computingDtype(args, Family::Float));
  Value value = e.coerce(args[0], type), other = e.coerce(args[1], type);
  Value always = e.coerce(true, e.typeWith(shape, e.getI1Type()));
  auto select = arith::SelectOp::create(e, always, value, other);
  select->setAttr(kDiverts, e.getUnitAttr());
  return select.getResult();
}

ArrayRef<Builtin> gradientBuiltins() {
  static const std::vector<Builtin> builtins = {
      {{"backpropagate", {"result", "gradient", "source", "into"}, {Tuple{}}}, backpropagate},
      {{"with_gradient_of", {"value", "other"}}, withGradientOf},
  };
  return builtins;
}

} // namespace kiln::frontend
