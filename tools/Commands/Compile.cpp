#include <filesystem>

#include "tools/Commands.h"
#include "tools/Support/Report.h"

namespace kiln::tool {

/// A number, a truth value as either language spells it, or else a name such as bf16.
static Json parseValue(const std::string &text) {
  if (text == "True" || text == "False")
    return text == "True";
  return Json::accept(text) ? Json::parse(text) : Json(text);
}

static Json parseDefinitions(const std::vector<std::string> &definitions) {
  Json constants = Json::object();
  for (const std::string &definition : definitions) {
    const size_t equals = definition.find('=');
    if (equals == std::string::npos || equals == 0)
      throw UsageError(fmt::format("-D: expected NAME=VALUE, got '{}'", definition));
    constants[definition.substr(0, equals)] = parseValue(definition.substr(equals + 1));
  }
  return constants;
}

void compileFile(const CompileOptions &options, bool json) {
  const std::string constants = parseDefinitions(options.definitions).dump();
  const auto image = compile({.path = options.file.c_str(),
                              .constants = constants.c_str(),
                              .schedule = options.schedule ? options.schedule->c_str() : nullptr},
                             options.target.c_str());
  const Json report = describeImage(image.get());
  if (!options.emit.empty())
    return showEntry({.entry = std::filesystem::path(plain(report["path"])).filename(),
                      .file = "kernel." + options.emit},
                     /*json=*/false);
  if (json)
    return printJson(report);
  printRow("target", "{}", plain(report["target"]));
  printOrigin(report);
  printManifest(report["manifest"]);
}

} // namespace kiln::tool
