// What tells one cache entry from another.
#pragma once

#include "cache/Builds.h"
#include "cache/Image.h"

namespace kiln {

/// xxHash's XXH128, as 32 hexadecimal digits.
std::string hash(std::string_view bytes);

/// A key has two halves. The request's half is the same on every machine: sources by module name
/// and text, constants, schedule and target. The other half is the builds that compile it.
class Key {
public:
  Key(const Request &request, const Builds &builds);

  /// The manifest's "key".
  const nlohmann::json &fields() const { return keyFields; }

  /// The entry's folder, such as "matmul-sm_90a-7c41e0a95b3d2f68-0d19c4e2".
  std::string entryName() const;
  /// The start of that name, which all builds share.
  std::string requestName() const;

  /// Whether an entry with these key fields will serve. With no compiler to prefer, code from any
  /// compiler and assembler does.
  bool accepts(const nlohmann::json &fields) const;
  bool hasCompiler() const { return !keyFields.at("compiler").get<std::string>().empty(); }

private:
  nlohmann::json keyFields;
};

} // namespace kiln
