// What `x.name` and `x[...]` mean for each kind of object.
#include "compiler/Frontend/Builtins.h"
#include "compiler/Frontend/Slices.h"
#include "compiler/Frontend/Views.h"

using namespace mlir;

namespace kiln::frontend {

static Object convertTo(Emitter &e, const Objects &args) {
  return e.convert(args[0], dtypeArgument(e, args[1]));
}

static Object numericAttribute(Emitter &e, const Object &x, StringRef name) {
  static const Builtin to = {{"to", {"self", "dtype"}}, convertTo};
  ArrayRef<int64_t> shape = x.shape();
  if (name == "to")
    return Method{{&to, x}};
  if (name == "dtype")
    return e.dtypeOf(x);
  if (name == "shape")
    return Tuple{{shape.begin(), shape.end()}};
  if (name != "T")
    e.fail("{0} has no attribute '{1}'; it has {2}dtype, shape and to", describe(x), name,
           shape.size() == 2 ? "T, " : "");
  if (shape.size() != 2)
    e.fail("'.T' needs a tile of rank 2, not {0}", describe(x));
  return e.emit<tile::TransposeOp>(e.typeWith({shape[1], shape[0]}, e.dtypeOf(x)), x.get<Value>());
}

static Object viewAttribute(Emitter &e, const View &view, StringRef name) {
  if (name == "dtype")
    return view.dtype();
  if (name != "shape")
    e.fail("a view has no attribute '{0}'; it has dtype and shape", name);
  return shapeOf(e, view);
}

static Object recordAttribute(Emitter &e, const Record &record, StringRef name) {
  const Signature &signature = record.type->signature;
  const Variables &methods = record.type->methods, &constants = record.type->constants;
  for (auto [field, value] : llvm::zip_equal(signature.parameters, record.fields))
    if (field == name)
      return value;
  if (auto method = methods.find(name); method != methods.end())
    return Method{{method->second, record}};
  if (auto constant = constants.find(name); constant != constants.end())
    return constant->second;
  std::vector<StringRef> members = signature.parameters;
  llvm::append_range(members, llvm::make_first_range(constants));
  llvm::append_range(members, llvm::make_first_range(methods));
  e.fail("'{0}' has no member '{1}'; it has: {2}", signature.name, name, llvm::join(members, ", "));
}

Object attributeOf(Emitter &e, const Object &base, StringRef name) {
  if (base.isNumeric())
    return numericAttribute(e, base, name);
  if (const auto *view = base.getIf<View>())
    return viewAttribute(e, *view, name);
  if (const auto *record = base.getIf<Record>())
    return recordAttribute(e, *record, name);
  if (const auto *type = base.getIf<const RecordType *>();
      type && (*type)->constants.contains(name))
    return (*type)->constants.at(name);
  if (base.is<Type>() && name == "bytes")
    return int64_t{llvm::divideCeil(base.get<Type>().getIntOrFloatBitWidth(), 8U)};
  if (base.is<Type>() && isa<FloatType>(base.get<Type>()) && name == "largest")
    return APFloat::getLargest(cast<FloatType>(base.get<Type>()).getFloatSemantics())
        .convertToDouble();
  e.fail("{0} has no attribute '{1}'", describe(base), name);
}

static Object tupleItem(Emitter &e, const Tuple &tuple, ArrayRef<Object> indices) {
  if (indices.size() != 1 || !indices.front().is<int64_t>())
    e.fail("a tuple takes one index, a constant integer");
  int64_t place = indices.front().get<int64_t>(), size = std::ssize(tuple.items);
  if (place < -size || place >= size)
    e.fail("index {0} is outside {1}", place, describe(tuple));
  return tuple.items[(place + size) % size];
}

Object subscriptOf(Emitter &e, const Object &base, ArrayRef<Object> indices) {
  if (const auto *tuple = base.getIf<Tuple>())
    return tupleItem(e, *tuple, indices);
  if (const auto *view = base.getIf<View>())
    return indexView(e, *view, indices);
  if (!base.isTile())
    e.fail("{0} cannot be indexed", describe(base));
  for (const uint32_t axis : {0, 1})
    if (base.shape().size() == 1 && indices.size() == 2 && indices[axis].is<None>() &&
        isWholeAxis(indices[1 - axis]))
      return expanded(e, base.get<Value>(), axis);
  return sliceOf(e, base.get<Value>(), indices);
}

} // namespace kiln::frontend
