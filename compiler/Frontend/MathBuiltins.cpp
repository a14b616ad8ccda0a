#include "compiler/Frontend/Arithmetic.h"
#include "compiler/Frontend/Builtins.h"
#include "compiler/Frontend/Fold.h"
#include "compiler/Frontend/Slices.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace kiln::frontend {

static bool allLiterals(ArrayRef<Object> objects) {
  return llvm::all_of(objects, std::mem_fn(&Object::isLiteral));
}

template <Operator op>
static Object applyOperator(Emitter &e, const Objects &args) {
  return binary(e, op, args[0], args[1]);
}

/// A function that is computed in f32 and then rounded to its operand's float type.
static Object transcendental(Emitter &e, StringRef name, const Object &x,
                             double (*onLiteral)(double), function_ref<Object(Value)> onF32) {
  e.requireNumeric(name, x);
  if (x.isLiteral())
    return requireFinite(e.getLoc(), name, x, onLiteral(toFloat(x)));
  return e.convert(onF32(e.convert(x, e.getF32Type())), e.computingDtype(x, Family::Float));
}

static Object sqrtOf(Emitter &e, const Objects &args) {
  return transcendental(e, "sqrt", args[0], std::sqrt,
                        [&](Value x) { return e.emit<math::SqrtOp>(x); });
}

static Object tanhOf(Emitter &e, const Objects &args) {
  return transcendental(e, "tanh", args[0], std::tanh,
                        [&](Value x) { return e.emit<math::TanhOp>(x); });
}

static Object exp2Of(Emitter &e, const Objects &args) {
  return transcendental(e, "exp2", args[0], std::exp2,
                        [&](Value x) { return e.emit<math::Exp2Op>(x); });
}

static Object log2Of(Emitter &e, const Objects &args) {
  return transcendental(e, "log2", args[0], std::log2,
                        [&](Value x) { return e.emit<math::Log2Op>(x); });
}

static Object expOf(Emitter &e, const Objects &args) {
  return transcendental(e, "exp", args[0], std::exp, [&](Value x) {
    return exp2Of(e, {binary(e, Operator::Multiply, x, std::numbers::log2e)});
  });
}

static Object logOf(Emitter &e, const Objects &args) {
  return transcendental(e, "log", args[0], std::log, [&](Value x) {
    return binary(e, Operator::Multiply, log2Of(e, {x}), std::numbers::ln2);
  });
}

static Object floorOf(Emitter &e, const Objects &args) {
  const Object &x = args[0];
  e.requireNumeric("floor", x);
  if (familyOf(e.dtypeOf(x)) != Family::Float)
    return x;
  if (x.isLiteral())
    return std::floor(toFloat(x));
  return e.emit<math::FloorOp>(e.convert(x, e.computingDtype(x)));
}

static Object absOf(Emitter &e, const Objects &args) {
  const Object &x = args[0];
  e.requireNumeric("abs", x);
  if (x.isLiteral())
    return std::signbit(toFloat(x)) ? unary(e, ast::Unary::Kind::Minus, x) : x;
  Family family = familyOf(e.dtypeOf(x));
  if (family == Family::Bool)
    return x;
  return family == Family::Float ? e.emit<math::AbsFOp>(e.convert(x, e.computingDtype(x)))
                                 : e.emit<math::AbsIOp>(x.get<Value>());
}

static Object fmaOf(Emitter &e, const Objects &args) {
  e.requireNumeric("fma", args);
  if (allLiterals(args))
    return requireFinite(e.getLoc(), "fma", args,
                         std::fma(toFloat(args[0]), toFloat(args[1]), toFloat(args[2])));
  Type type = e.typeWith(e.commonShape(args), e.computingDtype(args, Family::Float));
  Value a = e.coerce(args[0], type), b = e.coerce(args[1], type), c = e.coerce(args[2], type);
  return e.emit<math::FmaOp>(a, b, c);
}

static Object bitcast(Emitter &e, const Objects &args) {
  e.requireNumeric("bitcast", args[0]);
  Type from = e.dtypeOf(args[0]), to = dtypeArgument(e, args[1]);
  if (from.getIntOrFloatBitWidth() != to.getIntOrFloatBitWidth())
    e.fail("'bitcast' needs two dtypes of one width, not {0} and {1}", spell(from), spell(to));
  Type type = e.typeWith(args[0].shape(), to);
  Value x = e.convert(args[0], from);
  if (from == to)
    return x;
  return from.isF32() ? e.emit<tile::BitsOp>(type, x) : e.emit<arith::BitcastOp>(type, x);
}

static Object roundToByte(Emitter &e, const Objects &args) {
  e.requireNumeric("round_to_byte", args[0]);
  return e.emit<tile::RoundToByteOp>(e.typeWith(args[0].shape(), e.getI8Type()),
                                     e.convert(args[0], e.getF32Type()));
}

static Object where(Emitter &e, const Objects &args) {
  e.requireNumeric("where", args);
  const Object &mask = args[0];
  if (!e.dtypeOf(mask).isInteger(1))
    e.fail("'where' needs a bool condition, not {0}", describe(mask));
  SmallVector<int64_t, 2> shape = e.commonShape(args);
  Type type = e.typeWith(shape, e.commonDtype(ArrayRef(args).drop_front()));
  if (mask.isLiteral()) {
    const Object &chosen = args[isTruthy(mask) ? 1 : 2];
    return allLiterals(args) ? chosen : e.coerce(chosen, type);
  }
  Value condition = e.broadcast(mask.get<Value>(), shape);
  Value ifTrue = e.coerce(args[1], type), ifFalse = e.coerce(args[2], type);
  return e.emit<arith::SelectOp>(condition, ifTrue, ifFalse);
}

Type summingDtype(Emitter &e, Type dtype) {
  if (dtype.getIntOrFloatBitWidth() >= 32)
    return dtype;
  return isa<FloatType>(dtype) ? Type(e.getF32Type()) : e.getI32Type();
}

template <tile::Combiner combiner>
static Object reduce(Emitter &e, const Objects &args) {
  constexpr bool kIsSum = combiner == tile::Combiner::Sum;
  StringRef name = tile::stringifyCombiner(combiner);
  const Object &x = args[0];
  if (!kIsSum && !args[1].is<None>() && (args[1].is<Value, double>() || !x.isTile()))
    e.fail("'{0}' reduces a tile along an axis; for two values, use {0}imum(a, b)", name);
  auto fold = [&](function_ref<Value(Value wide)> emit) -> Object {
    Type dtype = e.dtypeOf(x);
    Value result = emit(e.convert(x, summingDtype(e, dtype)));
    return kIsSum ? result : e.convert(result, dtype);
  };
  if (x.shape().size() == 1 && args[1].is<None>())
    return fold([&](Value wide) {
      return e.emit<tile::TotalOp>(getElementTypeOrSelf(wide), combiner, wide);
    });

  if (x.shape().size() != 2)
    e.fail("'{0}' needs a tile of rank 2, not {1}{2}", name, describe(x),
           x.isTile() ? "; with no axis, a vector gives a scalar" : "");
  const uint32_t axis = axisArgument(e, name, args[1], 2);
  return fold([&](Value wide) {
    Type type = e.typeWith(x.shape()[1 - axis], getElementTypeOrSelf(wide));
    return e.emit<tile::ReduceOp>(type, combiner, wide, axis);
  });
}

static Object cumsum(Emitter &e, const Objects &args) {
  const Object &x = args[0], &reverse = args[1];
  if (!x.isTile())
    e.fail("'cumsum' needs a tile, not {0}", describe(x));
  if (!reverse.is<bool>())
    e.fail("'cumsum' needs reverse=True or reverse=False, not {0}", describe(reverse));
  Value wide = e.convert(x, summingDtype(e, e.dtypeOf(x)));
  const size_t rank = x.shape().size();
  const uint32_t axis =
      rank == 1 && args[2].is<None>() ? 0 : axisArgument(e, "cumsum", args[2], rank);
  if (rank == 2)
    return runningSums(e, wide, axis, reverse.get<bool>());
  return e.emit<tile::ScanOp>(wide.getType(), wide, reverse.get<bool>());
}

static void requireFactors(Emitter &e, StringRef name, ArrayRef<Object> operands) {
  for (const Object &operand : operands)
    if (operand.shape().size() != 2 || familyOf(e.dtypeOf(operand)) != Family::Float)
      e.fail("'{0}' needs float tiles of rank 2, not {1}", name, describe(operand));
}

static Object dot(Emitter &e, const Objects &args) {
  const Object &a = args[0], &b = args[1], &acc = args[2], &interleaved = args[3];
  requireFactors(e, "dot", {a, b});
  if (!tile::canMultiply(e.dtypeOf(a), e.dtypeOf(b)))
    e.fail("'dot' needs operands of one dtype, not {0} and {1}; convert one with .to",
           spell(e.dtypeOf(a)), spell(e.dtypeOf(b)));
  if (a.shape()[1] != b.shape()[0])
    e.fail("'dot' cannot multiply shapes {0} and {1}{2}", spell(a.shape()), spell(b.shape()),
           a.shape()[1] == b.shape()[1] ? "; transpose the second with .T" : "");

  Type type = e.typeWith({a.shape()[0], b.shape()[1]}, e.getF32Type());
  Value start = acc.is<Value>() ? acc.get<Value>() : Value();
  if (!acc.is<None>() && (!start || start.getType() != type))
    e.fail("this dot's accumulator must be {0}, not {1}", describeValueOf(type), describe(acc));
  if (!interleaved.is<bool>())
    e.fail("'interleaved' must be True or False, not {0}", describe(interleaved));
  if (interleaved.get<bool>() && !tile::DotOp::canInterleave(tile::typeOf(a.get<Value>())))
    e.fail("an interleaved dot needs fp8 with a multiple of 32 columns, not {0}", describe(a));
  return e.emit<tile::DotOp>(type, a.get<Value>(), b.get<Value>(), start, /*stage=*/0,
                             interleaved.get<bool>());
}

static Object dotSum(Emitter &e, const Objects &args) {
  const Object &a = args[0];
  requireFactors(e, "dot_sum", a);
  return e.emit<tile::DotSumOp>(e.typeWith(a.shape()[0], e.getF32Type()), a.get<Value>());
}

ArrayRef<Builtin> mathBuiltins() {
  static const std::vector<Builtin> builtins = {
      {{"cdiv", {"a", "b"}}, applyOperator<Operator::CeilDivide>},
      {{"maximum", {"a", "b"}}, applyOperator<Operator::Maximum>},
      {{"minimum", {"a", "b"}}, applyOperator<Operator::Minimum>},
      {{"sqrt", {"x"}}, sqrtOf},
      {{"tanh", {"x"}}, tanhOf},
      {{"exp2", {"x"}}, exp2Of},
      {{"log2", {"x"}}, log2Of},
      {{"exp", {"x"}}, expOf},
      {{"log", {"x"}}, logOf},
      {{"floor", {"x"}}, floorOf},
      {{"abs", {"x"}}, absOf},
      {{"fma", {"a", "b", "c"}}, fmaOf},
      {{"bitcast", {"x", "dtype"}}, bitcast},
      {{"round_to_byte", {"x"}}, roundToByte},
      {{"where", {"mask", "a", "b"}}, where},
      {{"max", {"x", "axis"}, {None{}}}, reduce<tile::Combiner::Max>},
      {{"min", {"x", "axis"}, {None{}}}, reduce<tile::Combiner::Min>},
      {{"sum", {"x", "axis"}, {None{}}}, reduce<tile::Combiner::Sum>},
      {{"cumsum", {"x", "reverse", "axis"}, {false, None{}}}, cumsum},
      {{"dot", {"a", "b", "acc", "interleaved"}, {None{}, false}}, dot},
      {{"dot_sum", {"a"}}, dotSum},
  };
  return builtins;
}

} // namespace kiln::frontend
