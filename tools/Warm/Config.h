// A Hugging Face config.json, whose fields go by many names.
#pragma once

#include <filesystem>

#include "tools/Report.h"

namespace kiln::tool {

class Config {
public:
  using Names = std::initializer_list<const char *>;

  /// Of a model with several parts, it reads that for text.
  explicit Config(const std::filesystem::path &file);

  /// The first of these that has a value, or null.
  Json find(Names names) const;
  /// Whether that is there, and neither false nor zero.
  bool has(Names names) const;
  /// Refuses anything but a positive integer, by the first name.
  int count(Names names) const;
  kiln_dtype dtype() const;

  /// The same, with these fields in place of its own.
  Config with(const Json &replacements) const;

private:
  Json whole, fields;
  std::string prefix;
};

} // namespace kiln::tool
