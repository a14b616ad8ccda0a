#include "runtime/Warm/Config.h"

#include <fmt/format.h>

namespace kiln::warm {

/// Python writes Infinity and NaN, which JSON lacks.
static Json parse(std::string text) {
  for (const std::string_view word : {"-Infinity", "Infinity", "NaN"})
    for (size_t at = 0; (at = text.find(word, at)) != std::string::npos;)
      text.replace(at, word.size(), "null");
  return Json::parse(text);
}

Config::Config(std::string text) : whole(parse(std::move(text))), fields(whole) {
  if (!whole.is_object())
    throw std::runtime_error("expected a JSON object");
  for (const char *name : {"language_config", "llm_config", "text_config"})
    if (whole.value(name, Json()).is_object())
      fields = whole[name], prefix = fmt::format("{}.", name);
  if (const Json nested = find({"attn_config"}); nested.is_object())
    fields.update(nested);
}

Json Config::find(Names names) const {
  for (const char *name : names)
    if (!fields.value(name, Json()).is_null())
      return fields[name];
  return {};
}

bool Config::has(Names names) const {
  const Json value = find(names);
  return !value.is_null() && value != false && value != 0;
}

int Config::count(Names names) const {
  const Json value = find(names);
  if (value.is_null())
    throw std::runtime_error(fmt::format("it lacks {}{}", prefix, *names.begin()));
  if (!value.is_number_integer() || value < 1 || value > std::numeric_limits<int>::max())
    throw std::runtime_error(fmt::format("{}{}: expected a positive integer, got {}", prefix,
                                         *names.begin(), value.dump()));
  return value;
}

kiln_dtype Config::dtype() const {
  Json name = find({"dtype", "torch_dtype"});
  for (const char *field : {"dtype", "torch_dtype"})
    name = name.is_null() ? whole.value(field, Json()) : name;
  if (name == "bfloat16" || name == "float16")
    return name == "bfloat16" ? KILN_DTYPE_BF16 : KILN_DTYPE_F16;
  if (name == "float32")
    return KILN_DTYPE_F32;
  throw std::runtime_error(name.is_null() ? "it lacks dtype and torch_dtype; give --dtype"
                                          : "its dtype is " + name.dump() + "; give --dtype");
}

std::vector<std::string> Config::otherParts() const {
  const auto countsHeads = [](const Json &part) {
    return std::ranges::any_of(part.get_ref<const Json::object_t &>(),
                               [](const auto &field) { return field.first.ends_with("_heads"); });
  };
  std::vector<std::string> names;
  for (const auto &[name, part] : whole.items())
    if (name + "." != prefix && name != "attn_config" && part.is_object() && countsHeads(part))
      names.push_back(name);
  return names;
}

Config Config::with(const Json &replacements) const {
  Config changed = *this;
  for (const auto &field : replacements.items())
    if (!field.value().is_null())
      changed.fields[field.key()] = field.value();
  return changed;
}

} // namespace kiln::warm
