#include "tools/Commands.h"
#include "tools/Support/Report.h"

namespace kiln::tool {

static void printTool(const char *label, const Json &tool, const char *ifAbsent) {
  if (tool.is_null())
    printRow(label, "none: {}", ifAbsent);
  else
    printRow(label, "{} (build {:.12})", plain(tool["path"]), plain(tool["build"]));
}

void showInfo(bool json) {
  const Json report = Json::parse(info());
  if (json)
    return printJson(report);

  printRow("version", "{}", plain(report["version"]));
  printRow("targets", "{}", fmt::join(report["targets"].get<std::vector<std::string>>(), " "));
  printTool("compiler", report["compiler"], "only cached kernels can run");
  printTool("nvrtc", report["nvrtc"], "the CUDA driver assembles PTX");
  for (const char *folder : {"cache", "tuning"})
    printRow(folder, "{}", report[folder].is_null() ? "none" : plain(report[folder]));
  for (const Json &device : report["devices"])
    printRow(plain(device["name"]), "{}; {}", plain(device["description"]),
             device["target"].is_null() ? "not supported" : "target " + plain(device["target"]));
  for (const std::string maker : {"cuda", "hip"})
    if (const Json &error = report[maker + "_error"]; !error.is_null())
      printRow(maker, "{}", plain(error));

  fmt::print("\n");
  for (const Json &setting : report["settings"]) {
    fmt::print("{:<20} {}\n", plain(setting["name"]), plain(setting["meaning"]));
    if (!setting["value"].is_null())
      fmt::print("{:<20} = {}\n", "", plain(setting["value"]));
  }
}

} // namespace kiln::tool
