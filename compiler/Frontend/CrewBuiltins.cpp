// What the members of a crew can ask. A crew of one needs no ops for it.
#include "compiler/Frontend/Builtins.h"

using namespace mlir;

namespace kiln::frontend {

static Object member(Emitter &e, const Objects &) {
  return e.crew == 1 ? Object(0) : e.emit<tile::MemberOp>(e.getI32Type());
}

static Object pool(Emitter &e, const Objects &args) {
  const Object &x = args[0];
  if (!x.isTile() || !e.dtypeOf(x).isF32())
    e.fail("'pool' needs a tile of f32, not {0}", describe(x));
  if (e.crew == 1)
    return Tuple{{x}};

  SmallVector<int64_t, 2> shape(x.shape());
  if (shape.size() == 2) {
    if (shape.back() % e.crew != 0)
      e.fail("a crew of {0} cannot share {1} columns evenly", e.crew, shape.back());
    shape.back() /= e.crew;
  }
  SmallVector<Type> types(e.crew, e.typeWith(shape, e.dtypeOf(x)));
  Tuple parts;
  for (Value part : tile::PoolOp::create(e, types, x.get<Value>()).getParts())
    parts.items.emplace_back(part);
  return parts;
}

ArrayRef<Builtin> crewBuiltins() {
  static const std::vector<Builtin> builtins = {
      {{"member"}, member},
      {{"pool", {"x"}}, pool},
  };
  return builtins;
}

} // namespace kiln::frontend
