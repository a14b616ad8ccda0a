// A Hugging Face config.json, whose fields go by many names.
#pragma once

#include <kiln/kiln.h>
#include <nlohmann/json.hpp>

namespace kiln::warm {

using Json = nlohmann::json;

class Config {
public:
  using Names = std::initializer_list<const char *>;

  /// Of a model with several parts, it reads that for text.
  explicit Config(std::string text);

  /// The first of these that has a value, or null.
  Json find(Names names) const;
  /// Whether that is there, and neither false nor zero.
  bool has(Names names) const;
  /// Refuses anything but a positive integer, by the first name.
  int count(Names names) const;
  kiln_dtype dtype() const;

  /// The names of the model's other parts that have attention, such as "vision_config".
  std::vector<std::string> otherParts() const;

  /// The same, with these fields in place of its own.
  Config with(const Json &replacements) const;

private:
  Json whole, fields;
  std::string prefix;
};

} // namespace kiln::warm
