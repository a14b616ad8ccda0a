// The builtin names, and those builtins that make tiles and steer loops.
#include "compiler/Frontend/Builtins.h"

#include "compiler/Frontend/Arithmetic.h"
#include "compiler/Frontend/Fold.h"
#include "compiler/Frontend/Slices.h"

using namespace mlir;

namespace kiln::frontend {

ArrayRef<Object> itemsOf(const Object &object) {
  return object.is<Tuple>() ? object.parts() : ArrayRef(object);
}

SmallVector<int64_t, 2> shapeArgument(Emitter &e, const Object &object) {
  SmallVector<int64_t, 2> shape;
  for (const Object &size : itemsOf(object)) {
    if (!size.is<int64_t>() || size.get<int64_t>() < 1)
      e.fail("a tile's size must be a positive constant integer, not {0}", describe(size));
    shape.push_back(size.get<int64_t>());
  }
  if (shape.empty() || shape.size() > 2)
    e.fail("a tile has rank 1 or 2, not {0}", shape.size());
  return shape;
}

Type dtypeArgument(Emitter &e, const Object &object) {
  if (!object.is<Type>())
    e.fail("expected a dtype such as f32, not {0}", describe(object));
  return object.get<Type>();
}

uint32_t axisArgument(Emitter &e, StringRef name, const Object &object, size_t rank) {
  const auto *given = object.getIf<int64_t>();
  const auto count = static_cast<int64_t>(rank);
  if (!given || *given < -count || *given >= count)
    e.fail("'{0}' needs {1}, not {2}", name,
           rank == 1 ? "axis=0 (or -1)" : "axis=0 or axis=1 (or -2 or -1)", describe(object));
  return static_cast<uint32_t>((*given + count) % count);
}

static Object arange(Emitter &e, const Objects &args) {
  SmallVector<int64_t, 2> shape = shapeArgument(e, Tuple{args});
  return e.emit<tile::ArangeOp>(e.typeWith(shape, e.getI32Type()));
}

static Object full(Emitter &e, const Objects &args) {
  SmallVector<int64_t, 2> shape = shapeArgument(e, args[0]);
  const Object &value = args[1];
  if (!value.isNumeric() || value.isTile())
    e.fail("'full' fills a tile with a scalar, not with {0}", describe(value));
  Type dtype = dtypeArgument(e, args[2]);
  if (value.isLiteral() && familyOf(e.dtypeOf(value)) > familyOf(dtype))
    e.fail("{0} does not fit in {1}", describe(value), spell(dtype));
  return e.coerce(value, e.typeWith(shape, dtype));
}

static Object zeros(Emitter &e, const Objects &args) { return full(e, {args[0], false, args[1]}); }

static Object len(Emitter &e, const Objects &args) {
  if (!args[0].is<Tuple>())
    e.fail("'len' needs a tuple, not {0}; tiles and views have .shape", describe(args[0]));
  return std::ssize(args[0].parts());
}

static Object hasattr(Emitter &e, const Objects &args) {
  if (!args[1].is<Text>())
    e.fail("the name in 'hasattr' must be a string, not {0}", describe(args[1]));
  if (args[0].is<None, Method, const Function *, const Builtin *>())
    return false;
  StringRef name = args[1].get<Text>().text;
  if (args[0].is<const RecordType *>())
    return args[0].get<const RecordType *>()->constants.contains(name);
  if (!args[0].is<Record>())
    e.fail("'hasattr' needs a record, a class, a function or None, not {0}", describe(args[0]));
  const RecordType &type = *args[0].get<Record>().type;
  return type.methods.contains(name) || type.constants.contains(name) ||
         llvm::is_contained(type.signature.parameters, name);
}

static Object unrolled(Emitter &e, const Objects &args) {
  const auto *count = args[0].getIf<int64_t>();
  if (!count || *count < 0 || *count >= kMaxObjectSize)
    e.fail("'unrolled' needs a constant count from 0 to {0}, not {1}", kMaxObjectSize - 1,
           describe(args[0]));
  auto numbers = llvm::seq(*count);
  return Tuple{{numbers.begin(), numbers.end()}};
}

static Object range(Emitter &e, const Objects &args) {
  using enum Operator;
  bool fromZero = args[1].is<None>();
  auto bound = [&](const Object &object) -> Object {
    Value value = e.index(object, "a bound of a range");
    return object.isLiteral() ? object : value;
  };
  Object start = bound(fromZero ? Object(0) : args[0]), stop = bound(args[fromZero ? 0 : 1]);
  const auto *step = args[2].getIf<int64_t>();
  if (!step || *step == 0 || *step > INT32_MAX || *step < -INT32_MAX)
    e.fail("a range's step must be a constant i32 other than zero, not {0}", describe(args[2]));

  // Raising the far end first keeps the span of an empty range from overflowing.
  const Object &low = *step > 0 ? start : stop, &high = *step > 0 ? stop : start;
  Object span = identical(low, 0) ? high : binary(e, Subtract, binary(e, Maximum, high, low), low);
  Object trips = binary(e, Maximum, binary(e, CeilDivide, span, std::abs(*step)), 0);
  Value first = e.convert(start, e.getI32Type());
  return Range{first, e.convert(trips, e.getI32Type()), static_cast<int32_t>(*step)};
}

static Object reversed(Emitter &e, const Objects &args) {
  using enum Operator;
  if (const auto *tuple = args[0].getIf<Tuple>())
    return Tuple{{tuple->items.rbegin(), tuple->items.rend()}};
  if (!args[0].is<Range>())
    e.fail("'reversed' needs a range or a tuple, not {0}", describe(args[0]));
  const auto &[first, trips, step] = args[0].get<Range>();
  Object last = binary(e, Add, first, binary(e, Multiply, binary(e, Subtract, trips, 1), step));
  return Range{last.get<Value>(), trips, -step};
}

static Object tickets(Emitter &e, const Objects &args) {
  constexpr int kLargestCrew = 16;
  const auto *crew = args[1].getIf<int64_t>();
  if (!crew || *crew < 1 || *crew > kLargestCrew)
    e.fail("a crew is a constant from 1 to {0}, not {1}", kLargestCrew, describe(args[1]));
  e.crew = static_cast<int>(*crew);
  return Tickets{e.index(args[0], "the count of tickets")};
}

static Object skipUnless(Emitter &e, const Objects &args) {
  const Object &mask = args[0];
  if (!mask.isNumeric() || !e.dtypeOf(mask).isInteger(1))
    e.fail("'skip_unless' needs a bool mask, not {0}", describe(mask));
  if (!args[1].is<bool>())
    e.fail("'by_row' must be True or False, not {0}", describe(args[1]));
  bool byRow = args[1].get<bool>();
  if (identical(mask, true))
    return None{};
  if (byRow && (!mask.isTile() || mask.shape().size() != 2))
    e.fail("to skip by row, 'skip_unless' needs a matrix, not {0}", describe(mask));
  if (isa_and_present<tile::TicketsOp>(e.getBlock()->getParentOp())) {
    if (mask.isTile())
      e.fail("to skip a ticket, 'skip_unless' needs a bool scalar, not {0}", describe(mask));
    tile::SkipTicketUnlessOp::create(e, e.convert(mask, e.getI1Type()));
  } else {
    Value tile =
        mask.isTile() ? mask.get<Value>() : e.coerce(mask, e.typeWith({1, 1}, e.getI1Type()));
    tile::SkipUnlessOp::create(e, tile, /*iteration=*/Value(), byRow);
  }
  return None{};
}

static Object staticAssert(Emitter &e, const Objects &args) {
  if (!args[1].is<Text>())
    e.fail("the message of 'static_assert' must be a string, not {0}", describe(args[1]));
  if (args[0].is<Value, Text>())
    e.fail("'static_assert' needs a constant condition, not {0}", describe(args[0]));
  if (!isTruthy(truthOf(e, args[0])))
    e.fail("static assertion failed: {0}", args[1].get<Text>().text);
  return None{};
}

static bool isBuiltin(const Object &callee, StringRef name) {
  return callee.is<const Builtin *>() && callee.get<const Builtin *>()->signature.name == name;
}

bool takesText(const Object &callee) {
  return llvm::any_of(ArrayRef<StringRef>{"assert", "hasattr", "print", "static_assert"},
                      [&](StringRef name) { return isBuiltin(callee, name); });
}

bool isReplace(const Object &callee) { return isBuiltin(callee, "replace"); }

static ArrayRef<Builtin> coreBuiltins() {
  static const std::vector<Builtin> builtins = {
      {{"arange", {"n"}}, arange},
      {{"zeros", {"shape", "dtype"}}, zeros},
      {{"full", {"shape", "value", "dtype"}}, full},
      {{"concatenate", {"tiles", "axis"}, {0}}, concatenate},
      {{"len", {"items"}}, len},
      {{"hasattr", {"object", "name"}}, hasattr},
      {{"replace"}, nullptr}, // The evaluator's own.
      {{"unrolled", {"count"}}, unrolled},
      {{"range", {"start", "stop", "step"}, {None{}, 1}}, range},
      {{"reversed", {"items"}}, reversed},
      {{"tickets", {"count", "crew"}, {1}}, tickets},
      {{"skip_unless", {"mask", "by_row"}, {false}}, skipUnless},
      {{"static_assert", {"condition", "message"}}, staticAssert},
  };
  return builtins;
}

Variables builtinNames(Emitter &b) {
  Variables names = {
      {"None", None{}},
      {"True", true},
      {"False", false},
      {"inf", std::numeric_limits<double>::infinity()},
      {"bool", b.getI1Type()},
      {"i8", b.getI8Type()},
      {"i16", b.getI16Type()},
      {"i32", b.getI32Type()},
      {"i64", b.getI64Type()},
      {"f16", b.getF16Type()},
      {"bf16", b.getBF16Type()},
      {"f32", b.getF32Type()},
      {"e4m3", b.isFnuz ? Type(b.getType<Float8E4M3FNUZType>()) : b.getType<Float8E4M3FNType>()},
      {"e5m2", b.isFnuz ? Type(b.getType<Float8E5M2FNUZType>()) : b.getType<Float8E5M2Type>()},
  };
  for (ArrayRef<Builtin> group : {coreBuiltins(), mathBuiltins(), memoryBuiltins(), crewBuiltins(),
                                  gradientBuiltins(), debuggingBuiltins()})
    for (const Builtin &builtin : group)
      names[builtin.signature.name] = &builtin;
  return names;
}

} // namespace kiln::frontend
