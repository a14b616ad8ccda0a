// `print` and `assert`. Only the CPU can call back to its host, so for a GPU they are just checked.
#include "compiler/Frontend/Arithmetic.h"
#include "compiler/Frontend/Builtins.h"

#include "llvm/Support/Path.h"

using namespace mlir;

namespace kiln::frontend {

static void say(Emitter &e, const Twine &text, Value number = {}) {
  if (e.hasHost)
    tile::SayOp::create(e, e.getStringAttr(text), number);
}

static Object print(Emitter &e, const Objects &args) {
  llvm::ListSeparator space(" ");
  for (const Object &item : args) {
    if (item.is<Text>())
      say(e, StringRef(space) + item.get<Text>().text);
    else if (item.isNumeric())
      say(e, StringRef(space),
          e.convert(item, isa<FloatType>(e.dtypeOf(item)) ? Type(e.getF32Type()) : e.getI64Type()));
    else if (!item.is<None>())
      say(e, StringRef(space) + describe(item));
  }
  if (e.hasHost)
    tile::TellOp::create(e, /*fails=*/false);
  return None{};
}

/// Whether any element of `condition` is zero.
static Value isBroken(Emitter &e, const Object &condition) {
  if (!condition.isTile())
    return e.convert(unary(e, ast::Unary::Kind::Not, condition), e.getI1Type());
  Type i32 = e.getI32Type();
  Value holds = e.convert(e.convert(condition, e.getI1Type()), i32);
  if (ArrayRef<int64_t> shape = condition.shape(); shape.size() == 2)
    holds = e.emit<tile::ReduceOp>(e.typeWith(shape[0], i32), tile::Combiner::Min, holds, 1U);
  return isBroken(e, e.emit<tile::TotalOp>(i32, tile::Combiner::Min, holds));
}

static Object assertion(Emitter &e, const Objects &args) {
  if (!args[1].is<Text, None>())
    e.fail("the message of 'assert' must be a string, not {0}", describe(args[1]));
  Value broken = isBroken(e, args[0]);
  if (!e.hasHost)
    return None{};
  auto branch = scf::IfOp::create(e, broken, /*withElseRegion=*/false);
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToStart(branch.thenBlock());
  auto place = e.getLoc()->findInstanceOf<FileLineColLoc>(); // No path may show in the cache.
  say(e, llvm::sys::path::filename(place.getFilename()) + ":" + Twine(place.getLine()) +
             ": assertion failed");
  if (args[1].is<Text>())
    say(e, ": " + args[1].get<Text>().text);
  tile::TellOp::create(e, /*fails=*/true);
  return None{};
}

ArrayRef<Builtin> debuggingBuiltins() {
  static const std::vector<Builtin> builtins = {
      {{"print", {"a", "b", "c", "d", "e", "f"}, Objects(6, None{})}, print},
      {{"assert", {"condition", "message"}, {None{}}}, assertion},
  };
  return builtins;
}

} // namespace kiln::frontend
