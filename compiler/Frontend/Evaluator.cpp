#include "compiler/Frontend/Evaluator.h"

#include "compiler/Frontend/Builtins.h"

using namespace mlir;

namespace kiln::frontend {

// These turn a runaway program into a mistake, long before it exhausts the stack or the memory.
constexpr int kMaxCallDepth = 64;
constexpr int kMaxVisitDepth = 1000;
constexpr int64_t kMaxSteps = 1'000'000;
constexpr int64_t kMaxOps = 50'000;

Evaluator::Visit::Visit(Evaluator &evaluator, Location loc)
    : evaluator(evaluator), outer(evaluator.e.getLoc()) {
  if (evaluator.visitDepth == kMaxVisitDepth)
    throw Mistake(
        evaluator.inlined(loc),
        "this is nested more than {0} levels deep, calls included; name some of its parts",
        kMaxVisitDepth);
  ++evaluator.visitDepth;
  evaluator.e.setLoc(evaluator.inlined(loc));
}

Evaluator::Visit::~Visit() {
  --evaluator.visitDepth;
  evaluator.e.setLoc(outer);
}

Evaluator::Evaluator(Emitter &emitter, Importer importer)
    : e(emitter), importer(std::move(importer)),
      scope(&scopes.emplace_back(Scope{.variables = builtinNames(emitter)})) {
  e.setListener(this);
}

Location Evaluator::inlined(Location loc) const {
  return callSite ? CallSiteLoc::get(loc, callSite) : loc;
}

void Evaluator::spend(int64_t steps) {
  stepsSpent += steps;
  if (stepsSpent > kMaxSteps)
    e.fail("compiling takes more than {0} steps; unroll and recurse less, or loop over a range",
           kMaxSteps);
  if (opsEmitted > kMaxOps)
    e.fail("the kernels have more than {0} operations; unroll less, or loop over a range", kMaxOps);
}

void Evaluator::notifyOperationInserted(Operation *op, OpBuilder::InsertPoint /*previous*/) {
  ++opsEmitted;
  if (isa<tile::DotOp>(op) && !assigned.empty())
    op->setDiscardableAttr(tile::kNameAttr, e.getStringAttr(assigned));
}

//===- Entry points -------------------------------------------------------------------------===//

void Evaluator::atCompileTime(function_ref<void()> action) {
  Block emitted;
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToEnd(&emitted);
  action();
  if (!emitted.empty())
    throw Mistake(emitted.front().getLoc(),
                  "this makes a run-time value, which only a kernel's body can hold");
}

const Scope &Evaluator::runModule(const ast::Block &module) {
  llvm::SaveAndRestore enter(scope, &scopes.emplace_back(Scope{.parent = &scopes.front()}));
  for (const ast::Stmt &statement : module)
    atCompileTime([&] { run(statement); });
  return *scope;
}

Object Evaluator::evaluateConstant(const ast::Expr &expr, const Variables &names,
                                   const Scope &enclosing) {
  llvm::SaveAndRestore enter(scope,
                             &scopes.emplace_back(Scope{.parent = &enclosing, .variables = names}));
  Object value;
  atCompileTime([&] { value = evaluate(expr); });
  return value;
}

void Evaluator::runKernel(const ast::Function &kernel, Variables arguments, const Scope &module) {
  llvm::SaveAndRestore enter(
      scope, &scopes.emplace_back(Scope{&module, kernel.locals, std::move(arguments)}));
  if (Outcome outcome = run(kernel.body); outcome && !outcome->value.is<None>())
    throw Mistake(outcome->loc, "a kernel returns nothing; store its results in a view");
}

//===- Names --------------------------------------------------------------------------------===//

const Object *Evaluator::find(const Scope &innermost, StringRef name) const {
  for (const Scope *s = &innermost; s; s = s->parent) {
    if (auto variable = s->variables.find(name); variable != s->variables.end())
      return &variable->second;
    if (auto loss = s->losses.find(name); loss != s->losses.end())
      throw Mistake(e.getLoc(), "'{0}' is not visible here: it is {1}; give it a value beforehand",
                    name, loss->second.reason)
          .withNote(loss->second.loc, "bound within this statement");
    if (llvm::is_contained(s->locals, name))
      e.fail("'{0}' is read before this function assigns to it", name);
  }
  return nullptr;
}

const Object &Evaluator::lookUp(StringRef name) const {
  if (name == "_")
    e.fail("'_' discards a value, and cannot be read");
  if (const Object *object = find(*scope, name))
    return *object;

  StringRef nearest;
  size_t tooFar = name.size() / 3 + 1;
  for (const Scope *s = scope; s; s = s->parent)
    for (StringRef other : llvm::make_first_range(s->variables))
      if (size_t distance = name.edit_distance_insensitive(other); distance < tooFar)
        std::tie(nearest, tooFar) = std::pair(other, distance);
  e.fail("unknown name '{0}'{1}", name,
         nearest.empty() ? "" : "; did you mean '" + nearest.str() + "'?");
}

void Evaluator::bind(const ast::Expr &target, const Object &value) {
  if (const auto *name = std::get_if<ast::Name>(&target.node)) {
    if (name->text != "_")
      scope->variables[name->text] = value;
    return;
  }
  const auto &targets = std::get<ast::Tuple>(target.node).items;
  if (!value.is<Tuple>() || value.parts().size() != targets.size())
    throw Mistake(inlined(target.loc), "cannot unpack {0} into {1}", describe(value),
                  counted(targets.size(), "name", "names"));
  for (auto [item, part] : llvm::zip_equal(targets, value.parts()))
    bind(*item, part);
}

//===- Calls --------------------------------------------------------------------------------===//

Signature Evaluator::evaluateSignature(StringRef name, ArrayRef<ast::Parameter> parameters,
                                       bool withDefaults) {
  Signature signature{.name = name};
  for (const ast::Parameter &parameter : parameters) {
    signature.parameters.push_back(parameter.name);
    if (withDefaults && parameter.defaultValue)
      signature.defaults.push_back(evaluate(*parameter.defaultValue));
  }
  return signature;
}

/// One object for each parameter, from position, keyword or default.
Objects Evaluator::match(const Signature &signature, std::vector<Argument> arguments,
                         bool hasSelf) const {
  const auto &[name, parameters, defaults] = signature;
  if (hasSelf && parameters.empty())
    e.fail("the method '{0}' needs a first parameter, 'self'", name);
  auto usage = [&] {
    ArrayRef<StringRef> written = ArrayRef(signature.parameters).drop_front(hasSelf ? 1 : 0);
    return signature.name.str() + "(" + llvm::join(written, ", ") + ")";
  };

  std::vector<Object *> given(parameters.size());
  for (auto [position, argument] : llvm::enumerate(arguments)) {
    auto &[keyword, loc, value] = argument;
    size_t place =
        keyword.empty() ? position : llvm::find(parameters, keyword) - parameters.begin();
    if (place >= parameters.size() && keyword.empty())
      throw Mistake(loc, "too many arguments for {0}", usage());
    if (place >= parameters.size())
      throw Mistake(loc, "{0} has no parameter '{1}'", usage(), keyword);
    if (given[place])
      throw Mistake(loc, "{0} gets '{1}' twice", usage(), keyword);
    given[place] = &value;
  }

  Objects values;
  size_t required = parameters.size() - defaults.size();
  for (auto [place, value] : llvm::enumerate(given)) {
    if (!value && place < required)
      e.fail("{0} needs an argument for '{1}'", usage(), parameters[place]);
    values.push_back(value ? *value : defaults[place - required]);
  }
  return values;
}

Object Evaluator::call(Object callee, std::vector<Argument> arguments) {
  if (isReplace(callee))
    return replace(std::move(arguments));
  if (const auto *record = callee.getIf<Record>()) {
    if (!record->type->methods.contains("__call__"))
      e.fail("{0} cannot be called; give its class a method '__call__'", describe(callee));
    callee = attributeOf(e, callee, "__call__");
  }
  bool isMethod = callee.is<Method>();
  if (isMethod) {
    arguments.insert(arguments.begin(), {"", e.getLoc(), callee.parts()[1]});
    callee = Object(callee.parts()[0]);
  }
  const Signature *signature = signatureOf(callee);
  if (!signature)
    e.fail("{0} cannot be called{1}", describe(callee),
           callee.is<Type>() ? "; convert with x.to(" + spell(callee.get<Type>()) + ")" : "");
  const auto *function = callee.getIf<const Function *>();
  if (function && (*function)->syntax->isKernel)
    e.fail("'{0}' is a kernel, which only the host can launch; share code through a plain 'def'",
           signature->name);

  Objects values = match(*signature, std::move(arguments), isMethod);
  if (function)
    return callFunction(**function, std::move(values));
  if (callee.is<const RecordType *>())
    return Record{callee.get<const RecordType *>(), std::move(values)};
  return callee.get<const Builtin *>()->apply(e, values);
}

/// Calls the record's class, with the record's own fields for defaults.
Object Evaluator::replace(std::vector<Argument> arguments) const {
  auto isPositional = [](const Argument &argument) { return argument.keyword.empty(); };
  if (llvm::count_if(arguments, isPositional) != 1)
    e.fail(
        "'replace' takes a record, then its new fields by keyword: replace(record, field=value)");
  Object old = std::move(arguments.front().value);
  if (!old.is<Record>())
    e.fail("'replace' needs a record, not {0}", describe(old));
  arguments.erase(arguments.begin());
  const auto &[type, fields] = old.get<Record>();
  Signature signature{type->signature.name, type->signature.parameters, fields};
  return Record{type, match(signature, std::move(arguments), /*hasSelf=*/false)};
}

Object Evaluator::callFunction(const Function &function, Objects arguments) {
  if (callDepth == kMaxCallDepth)
    e.fail("calls are nested more than {0} deep at '{1}'; every call is inlined, so recursion must "
           "end on a constant",
           kMaxCallDepth, function.signature.name);
  Scope &frame = scopes.emplace_back(Scope{function.enclosing, function.syntax->locals});
  for (auto [name, value] : llvm::zip_equal(function.signature.parameters, arguments)) {
    spend(countObjects(value));
    frame.variables[name] = std::move(value);
  }

  llvm::SaveAndRestore enter(scope, &frame);
  llvm::SaveAndRestore<LocationAttr> calledFrom(callSite, e.getLoc());
  llvm::SaveAndRestore deeper(callDepth, callDepth + 1);
  Outcome outcome = run(function.syntax->body);
  return outcome ? std::move(outcome->value) : Object();
}

} // namespace kiln::frontend
