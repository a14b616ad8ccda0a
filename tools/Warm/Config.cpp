#include "tools/Warm/Config.h"

#include <cstring>
#include <fstream>
#include <regex>

namespace kiln::tool {

/// Python writes Infinity and NaN, which JSON lacks.
static Json parse(const std::filesystem::path &file) {
  std::ifstream stream(file);
  if (!stream)
    throw std::runtime_error(std::strerror(errno));
  const std::string text(std::istreambuf_iterator<char>(stream), {});
  return Json::parse(std::regex_replace(text, std::regex("-?Infinity|NaN"), "null"));
}

Config::Config(const std::filesystem::path &file) : whole(parse(file)), fields(whole) {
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

Config Config::with(const Json &replacements) const {
  Config changed = *this;
  for (const auto &field : replacements.items())
    if (!field.value().is_null())
      changed.fields[field.key()] = field.value();
  return changed;
}

} // namespace kiln::tool
