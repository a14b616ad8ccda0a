#include "compiler/Frontend/Constants.h"

#include <cmath>

using namespace mlir;
using nlohmann::json;

namespace kiln::frontend {

static auto constantsOf(const KernelDeclaration &kernel) {
  return llvm::make_filter_range(kernel.parameters, std::mem_fn(&Parameter::isConstant));
}

/// What JSON cannot hold, such as a function, stays as it was asked for.
static json toJson(const Object &constant, const json &request) {
  if (constant.is<bool>())
    return constant.get<bool>();
  if (constant.is<int64_t>())
    return constant.get<int64_t>();
  if (constant.is<double>() && std::isfinite(constant.get<double>()))
    return constant.get<double>();
  return constant.is<Type>() ? json(spell(constant.get<Type>())) : request;
}

static void checkHook(Emitter &e, StringRef name, const Object &value) {
  auto isItem = [](const Object &item) { return signatureOf(item) || item.is<Method, Record>(); };
  if (!isItem(value) && !value.is<Tuple, None>())
    e.fail("hook '{0}' must be a function, a record class, a tuple of those or None, not {1}", name,
           describe(value));
  if (value.is<Tuple>())
    for (const Object &item : value.parts())
      if (!isItem(item))
        e.fail("hook '{0}' may list only functions and record classes, not {1}", name,
               describe(item));
}

Constants::Constants(Emitter &e, Evaluator &evaluator, const Scope &module,
                     ArrayRef<KernelDeclaration> kernels, const json &given)
    : e(e), evaluator(evaluator), module(module), given(given) {
  Location loc = kernels.front().syntax->loc;
  if (!given.is_object())
    throw Mistake(loc, "constants must be a JSON object, not {0}", given.dump());
  for (const KernelDeclaration &kernel : kernels)
    for (const Parameter &parameter : constantsOf(kernel))
      declared.try_emplace(parameter.name, &parameter);
  for (const auto &item : given.items())
    if (!declared.contains(item.key()))
      throw Mistake(loc, "unknown constant '{0}'; this file's kernels take {1}", item.key(),
                    declared.empty() ? "none" : llvm::join(names(), ", "));
}

Variables Constants::bind(const KernelDeclaration &kernel) {
  Variables values;
  for (const Parameter &parameter : constantsOf(kernel))
    values.emplace(parameter.name, resolve(parameter, values));
  return values;
}

Variables Constants::bindWhatIsKnown() {
  Variables values;
  for (const auto &[name, parameter] : declared) {
    try {
      values.emplace(name, resolve(*parameter, values));
    } catch (const Mistake &) {
      continue; // If no value comes, `bind` reports this.
    }
  }
  return values;
}

SmallVector<StringRef> Constants::names() const {
  return llvm::to_vector(llvm::make_first_range(declared));
}

bool Constants::spells(StringRef name, const json &text, const Object &value) const {
  if (text.is_array()) {
    auto spellsItem = [&](const json &item, const Object &part) {
      return spells(name, item, part);
    };
    return value.is<Tuple>() && llvm::all_of_zip(text, value.parts(), spellsItem);
  }
  if (!text.is_string())
    return value.isLiteral() && toJson(value, {}) == text;
  const Object *named = find(*declared.lookup(name), text.get_ref<const std::string &>());
  return named && identical(*named, value);
}

Object Constants::resolve(const Parameter &parameter, const Variables &earlier) {
  std::string name = parameter.name.str(), defaultText = parameter.defaultText.str();
  e.setLoc(parameter.loc);
  // The default's own text selects it, so that resolved constants can always be given again.
  json request = given.value(name, json(defaultText));
  bool isDefault = parameter.defaultValue && request == defaultText;
  if (!isDefault && !given.contains(name))
    e.fail("constant '{0}' has no default, and the caller gave it no value", name);
  Object value =
      isDefault ? evaluator.evaluateConstant(*parameter.defaultValue, earlier, *parameter.module)
                : fromJson(parameter, request);
  if (parameter.isHook())
    checkHook(e, name, value);

  json compiled = toJson(value, request);
  if (resolved.value(name, compiled) != compiled)
    e.fail("constant '{0}' is {1} here, but {2} in an earlier kernel; the kernels of a file share "
           "their constants, so rename one",
           name, compiled.dump(), resolved[name].dump());
  resolved[name] = compiled;
  return value;
}

Object Constants::fromJson(const Parameter &parameter, const json &value) const {
  StringRef name = parameter.name;
  if (value.is_boolean())
    return value.get<bool>();
  if (value.is_number_float())
    return value.get<double>();
  if (value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX)
    e.fail("constant '{0}' is {1}, which does not fit in 64 bits", name, value.dump());
  if (value.is_number_integer())
    return value.get<int64_t>();
  if (value.is_string()) {
    const auto &text = value.get_ref<const std::string &>();
    if (const Object *named = find(parameter, text))
      return *named;
    e.fail("constant '{0}' is '{1}', which this file neither defines nor imports", name, text);
  }

  if (!parameter.isHook())
    e.fail("constant '{0}' must be a number, a bool or a name, not {1}", name, value.dump());
  if (!value.is_array() || !llvm::all_of(value, std::mem_fn(&json::is_string)))
    e.fail("hook '{0}' must be a name or a list of names, not {1}", name, value.dump());
  Tuple hooks;
  for (const json &item : value)
    hooks.items.push_back(fromJson(parameter, item));
  return hooks;
}

const Object *Constants::find(const Parameter &parameter, StringRef name) const {
  const Object *named = evaluator.find(module, name);
  return named ? named : evaluator.find(*parameter.module, name);
}

} // namespace kiln::frontend
