#include "compiler/Frontend/Kernels.h"

#include "compiler/Frontend/Builtins.h"
#include "compiler/Frontend/Constants.h"
#include "compiler/Frontend/Rules.h"
#include "compiler/Frontend/ScheduleTable.h"
#include "compiler/Frontend/Updates.h"

using namespace mlir;
using nlohmann::json;

namespace kiln::frontend {
namespace {

constexpr int64_t kMaxViewRank = 5;

/// Emits a kernel's function: its run-time parameters one by one, then its body.
class KernelEmitter {
public:
  KernelEmitter(Emitter &e, Evaluator &evaluator, const Scope &module, Variables constants)
      : e(e), evaluator(evaluator), module(module), constants(std::move(constants)) {}

  void emit(const KernelDeclaration &declaration) && {
    const ast::Function &kernel = *declaration.syntax;
    function = func::FuncOp::create(e, kernel.loc, kernel.name, e.getFunctionType({}, {}));
    OpBuilder::InsertionGuard guard(e);
    e.setInsertionPointToEnd(function.addEntryBlock());

    for (const Parameter &parameter : declaration.parameters)
      values.emplace(parameter.name, valueOf(parameter));
    Variables arguments;
    for (const ast::Parameter &parameter : kernel.parameters)
      arguments[parameter.name] = values.at(parameter.name);

    e.setLoc(kernel.loc);
    evaluator.runKernel(kernel, std::move(arguments), module);
    func::ReturnOp::create(e);
    if (int crew = std::exchange(e.crew, 1); crew > 1)
      function->setAttr(tile::kCrewAttr, e.getI32IntegerAttr(crew));
    checkKernel(function);
    pinUpdates(function);
  }

private:
  Object valueOf(const Parameter &parameter) {
    if (parameter.isHook())
      return instantiate(parameter, constants.at(parameter.name));
    if (parameter.isConstant())
      return constants.at(parameter.name);
    if (parameter.defaultValue)
      throw Mistake(parameter.loc, "'{0}' has a default, so it must be a const or a Hook",
                    parameter.name);
    if (parameter.group)
      return gather(parameter);
    Type type = typeOf(parameter.annotation, *parameter.module);
    if (!type)
      throw Mistake(parameter.loc,
                    "annotate kernel parameter '{0}' as View[dtype, rank], i32, i64, f32, bool, "
                    "const, tunable, Hook or a @parameters class",
                    parameter.name);
    return addArgument(parameter.name, type, parameter.loc);
  }

  /// The record of a group, whose fields have their values by now.
  Object gather(const Parameter &parameter) const {
    Record record{parameter.group};
    for (StringRef field : parameter.group->signature.parameters)
      record.fields.push_back(values.at(field));
    if (countObjects(record) > kMaxObjectSize)
      throw Mistake(parameter.loc, "'{0}' holds more than {1} values", parameter.name,
                    kMaxObjectSize);
    return record;
  }

  /// Makes a record of each class in `value`, whose fields are new parameters of the kernel.
  Object instantiate(const ast::Parameter &hook, const Object &value) {
    if (value.is<Tuple>()) {
      Tuple instances;
      for (const Object &item : value.parts())
        instances.items.push_back(instantiate(hook, item));
      return instances;
    }
    if (!value.is<const RecordType *>())
      return value;
    Record record{value.get<const RecordType *>()};
    for (const ast::Parameter &field : record.type->syntax->fields)
      record.fields.push_back(addField(hook, *record.type, field));
    return record;
  }

  Object addField(const ast::Parameter &hook, const RecordType &owner,
                  const ast::Parameter &field) {
    std::string name = (hook.name + "." + field.name).str();
    StringRef ownerName = owner.signature.name;
    if (auto [earlier, isNew] = owners.try_emplace(name, ownerName); !isNew)
      throw Mistake(hook.loc, "'{0}' and '{1}' both make a parameter '{2}'; rename one's field",
                    earlier->second, ownerName, name);
    Type type = typeOf(field.annotation, *owner.enclosing);
    if (!type || field.defaultValue)
      throw Mistake(field.loc,
                    "'{0}' becomes the parameter '{1}', so it must be a View[dtype, rank], i32, "
                    "i64, f32 or bool, with no default",
                    field.name, name)
          .withNote(hook.loc, "'" + ownerName.str() + "' is given for this hook");
    return addArgument(name, type, field.loc);
  }

  Object addArgument(StringRef name, Type type, Location loc) {
    unsigned place = function.getNumArguments();
    NamedAttribute label(tile::kNameAttr, e.getStringAttr(name));
    [[maybe_unused]] LogicalResult added =
        function.insertArgument(place, type, e.getDictionaryAttr(label), loc);
    assert(succeeded(added));
    Value argument = function.getArgument(place);
    auto view = dyn_cast<tile::ViewType>(type);
    return view ? Object(View{argument, Objects(view.getRank())}) : argument;
  }

  /// Null if `annotation` is not that of a run-time parameter.
  Type typeOf(const ast::Expr *annotation, const Scope &scope) {
    for (StringRef scalar : {"i32", "i64", "f32", "bool"})
      if (isName(annotation, scalar))
        return dtypeArgument(e, evaluate(*annotation, scope));
    const auto *view = annotation ? std::get_if<ast::Subscript>(&annotation->node) : nullptr;
    if (!view || !isName(view->base, "View") || view->indices.size() < 2 ||
        view->indices.size() > 3)
      return {};

    Type dtype = dtypeArgument(e, evaluate(*view->indices[0], scope));
    Object rank = evaluate(*view->indices[1], scope);
    if (!rank.is<int64_t>() || rank.get<int64_t>() < 1 || rank.get<int64_t>() > kMaxViewRank)
      e.fail("a view's rank is 1 to {0}, not {1}", kMaxViewRank, describe(rank));
    Object strided = view->indices.size() == 3 ? evaluate(*view->indices[2], scope) : false;
    if (!strided.is<bool>())
      e.fail("whether a view is strided is True or False, not {0}", describe(strided));
    return tile::ViewType::get(e.getContext(), dtype, rank.get<int64_t>(), strided.get<bool>());
  }

  Object evaluate(const ast::Expr &expr, const Scope &scope) {
    e.setLoc(expr.loc);
    return evaluator.evaluateConstant(expr, constants, scope);
  }

  Emitter &e;
  Evaluator &evaluator;
  const Scope &module;
  Variables constants;
  Variables values; ///< Of the parameters so far, with their hooks instantiated.
  func::FuncOp function;
  llvm::StringMap<StringRef> owners; ///< The class that each hook's parameter comes from.
};

} // namespace

void emitKernels(Emitter &e, Evaluator &evaluator, const Scope &scope,
                 ArrayRef<const ast::Function *> kernels, const Request &request, Image &image) {
  std::vector<KernelDeclaration> declarations;
  for (const ast::Function *kernel : kernels)
    declarations.emplace_back(evaluator, *kernel, scope);
  image.row = chooseRow(request, Constants(e, evaluator, scope, declarations, request.constants));

  json given = image.row.constants;
  given.update(request.constants);
  Constants binder(e, evaluator, scope, declarations, given);
  for (const KernelDeclaration &kernel : declarations)
    KernelEmitter(e, evaluator, scope, binder.bind(kernel)).emit(kernel);
  image.constants = binder.asCompiled();
  for (const KernelDeclaration &kernel : declarations)
    for (const Parameter &parameter : kernel.parameters)
      if (std::string name = parameter.name.str(); parameter.isTunable() && !given.contains(name))
        image.row.constants[name] = image.constants[name];
}

} // namespace kiln::frontend
