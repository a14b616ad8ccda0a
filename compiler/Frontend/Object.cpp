#include "compiler/Frontend/Object.h"

#include "compiler/Frontend/Mistake.h"

#include <bit>
#include <charconv>

using namespace mlir;
using llvm::formatv;

namespace kiln::frontend {

const Object &Slice::begin() const { return bounds[0]; }
const Object &Slice::end() const { return bounds[1]; }

SmallVector<int32_t> View::freeAxes() const {
  SmallVector<int32_t> axes;
  for (auto [axis, index] : llvm::enumerate(indices))
    if (index.is<None, Slice>())
      axes.push_back(static_cast<int32_t>(axis));
  return axes;
}

Objects View::picks() const {
  Objects tiles;
  llvm::copy_if(indices, std::back_inserter(tiles), std::mem_fn(&Object::isTile));
  return tiles;
}

ArrayRef<int64_t> Object::shape() const {
  return isTile() ? tile::typeOf(get<Value>()).getShape() : ArrayRef<int64_t>();
}

Type Object::dtype(MLIRContext *context) const {
  if (is<Value>())
    return getElementTypeOrSelf(get<Value>());
  if (is<double>())
    return Float32Type::get(context);
  return IntegerType::get(context, is<bool>() ? 1 : 32);
}

/// Null for an object that has no parts. `Self` is `Object` or `const Object`.
template <typename Self>
static auto partsOf(Self &object) -> decltype(&std::get<Tuple>(object).items) {
  if (auto *tuple = std::get_if<Tuple>(&object))
    return &tuple->items;
  if (auto *record = std::get_if<Record>(&object))
    return &record->fields;
  if (auto *slice = std::get_if<Slice>(&object))
    return &slice->bounds;
  if (auto *view = std::get_if<View>(&object))
    return &view->indices;
  if (auto *method = std::get_if<Method>(&object))
    return &method->calleeAndSelf;
  return nullptr;
}

ArrayRef<Object> Object::parts() const {
  const Objects *objects = partsOf(*this);
  return objects ? ArrayRef(*objects) : ArrayRef<Object>();
}

const Signature *signatureOf(const Object &object) {
  if (object.is<const Function *>())
    return &object.get<const Function *>()->signature;
  if (object.is<const Builtin *>())
    return &object.get<const Builtin *>()->signature;
  if (object.is<const RecordType *>())
    return &object.get<const RecordType *>()->signature;
  return nullptr;
}

int64_t countObjects(const Object &object) {
  int64_t count = 1;
  for (const Object &part : object.parts())
    count += countObjects(part);
  return count;
}

/// Whether the two are identical, their parts aside.
static bool sameForm(const Object &lhs, const Object &rhs) {
  if (lhs.index() != rhs.index() || lhs.parts().size() != rhs.parts().size())
    return false;
  return std::visit(
      Overloaded{
          [](None) { return true; },
          [](const Tuple &) { return true; },
          [](const Slice &) { return true; },
          [](const Method &) { return true; },
          [&](double real) {
            return std::bit_cast<uint64_t>(real) == std::bit_cast<uint64_t>(rhs.get<double>());
          },
          [&](Text text) { return text.text == rhs.get<Text>().text; },
          [&](const Record &record) { return record.type == rhs.get<Record>().type; },
          [&](const View &view) {
            const auto &other = rhs.get<View>();
            return view.root == other.root && view.freeAxes() == other.freeAxes();
          },
          [&](Range range) {
            const auto &[first, trips, step] = rhs.get<Range>();
            return range.first == first && range.trips == trips && range.step == step;
          },
          [&](Tickets tickets) { return tickets.count == rhs.get<Tickets>().count; },
          [&]<typename Kind>(const Kind &simple) { return simple == rhs.get<Kind>(); },
      },
      lhs);
}

bool identical(const Object &lhs, const Object &rhs) {
  return sameForm(lhs, rhs) && llvm::all_of_zip(lhs.parts(), rhs.parts(), identical);
}

void findDifferences(const std::string &path, Object &lhs, const Object &rhs,
                     std::vector<Difference> &differences) {
  if (!sameForm(lhs, rhs))
    return differences.push_back({path, &lhs, &rhs});
  for (auto [i, part] : llvm::enumerate(rhs.parts())) {
    const auto *record = rhs.getIf<Record>();
    std::string step =
        record ? "." + record->type->signature.parameters[i].str() : "[" + std::to_string(i) + "]";
    findDifferences(path + step, (*partsOf(lhs))[i], part, differences);
  }
}

std::string spell(ArrayRef<int64_t> shape) {
  return formatv("({0}{1})", llvm::make_range(shape.begin(), shape.end()),
                 shape.size() == 1 ? "," : "");
}

static std::string withArticle(Type dtype) {
  return (dtype.isInteger(1) || dtype.isBF16() ? "a " : "an ") + spell(dtype);
}

std::string describeValueOf(Type type) {
  if (auto tile = dyn_cast<RankedTensorType>(type))
    return withArticle(tile.getElementType()) + " tile of shape " + spell(tile.getShape());
  return withArticle(type) + " scalar";
}

/// The shortest digits that read back the same, and never those of an integer.
static std::string spellFloat(double real) {
  std::array<char, 32> buffer{};
  std::string text(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), real).ptr);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

std::string describe(const Object &object) {
  using std::string;
  return std::visit<string>(
      Overloaded{
          [](None) { return "None"; },
          [](bool truth) { return truth ? "the constant True" : "the constant False"; },
          [](int64_t integer) { return "the constant " + std::to_string(integer); },
          [](double real) { return "the constant " + spellFloat(real); },
          [](Value value) { return describeValueOf(value.getType()); },
          [](Type dtype) { return "the dtype " + spell(dtype); },
          [](Text) { return "a string"; },
          [](const Tuple &tuple) {
            return "a tuple of " + counted(tuple.items.size(), "item", "items");
          },
          [](const Record &record) {
            return "a record '" + record.type->signature.name.str() + "'";
          },
          [](const Slice &) { return "a slice"; },
          [](const View &view) {
            if (!view.picks().empty())
              return withArticle(view.dtype()) + " view that is indexed with tiles";
            return withArticle(view.dtype()) + " view of rank " +
                   std::to_string(view.freeAxes().size());
          },
          [](Range) { return "a range"; },
          [](Tickets) { return "a range of tickets"; },
          [](const Method &method) {
            return "the method '" + signatureOf(method.calleeAndSelf[0])->name.str() + "'";
          },
          [](const RecordType *type) { return "the class '" + type->signature.name.str() + "'"; },
          [](const Function *callee) {
            return "the function '" + callee->signature.name.str() + "'";
          },
          [](const Builtin *callee) {
            return "the builtin '" + callee->signature.name.str() + "'";
          },
      },
      object);
}

} // namespace kiln::frontend
