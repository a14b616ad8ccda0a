#include "cache/Key.h"

#include <algorithm>
#include <cctype>

#include <fmt/format.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

namespace kiln {

using Json = nlohmann::json;

std::string hash(std::string_view bytes) {
  const XXH128_hash_t digest = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", digest.high64, digest.low64);
}

Key::Key(const Request &request, const Builds &builds) {
  Json sources = Json::object();
  for (const auto &[module, source] : request.sources)
    sources[module] = hash(source.text);
  keyFields = {{"module", request.module},
               {"sources", sources},
               {"constants", request.constants},
               {"schedule", request.schedule.value_or(Json())},
               {"table", request.table ? hash(toText(request.table->rows)) : ""},
               {"target", request.target}};
  keyFields["request"] = hash(toText(keyFields));
  keyFields["compiler"] = builds.compiler;
  keyFields["assembler"] = builds.assembler;
  keyFields["processor"] = builds.processor;
}

std::string Key::requestName() const {
  const auto word = [&](const char *field) {
    auto text = keyFields.at(field).get<std::string>();
    std::ranges::replace_if(text, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    return text;
  };
  return fmt::format("{:.64}-{}-{:.16}", word("module"), word("target"), word("request"));
}

std::string Key::entryName() const {
  return fmt::format("{}-{:.8}", requestName(), hash(toText(keyFields)));
}

bool Key::accepts(const Json &fields) const {
  const auto same = [&](const char *field) { return fields.at(field) == keyFields.at(field); };
  return same("request") && same("processor") &&
         (!hasCompiler() || (same("compiler") && same("assembler")));
}

} // namespace kiln
