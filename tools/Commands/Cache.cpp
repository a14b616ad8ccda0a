#include <filesystem>
#include <fstream>
#include <iostream>

#include "tools/Commands.h"
#include "tools/Support/Report.h"

namespace kiln::tool {
namespace {

std::string keysOf(const Json &object) {
  std::vector<std::string> keys;
  for (const auto &item : object.items())
    keys.push_back(item.key());
  return fmt::to_string(fmt::join(keys, " "));
}

Json findEntry(const std::string &prefix) {
  Json matches = Json::object();
  for (const Json &entry : Json::parse(cacheList()))
    if (plain(entry["name"]).starts_with(prefix))
      matches[plain(entry["name"])] = entry;
  if (matches.empty())
    throw std::runtime_error(
        fmt::format("no entry's name starts with '{}'; `kiln cache ls` lists them", prefix));
  if (matches.size() > 1)
    throw std::runtime_error(fmt::format("{} entries' names start with '{}': {}", matches.size(),
                                         prefix, keysOf(matches)));
  if (matches.front()["manifest"].is_null())
    throw std::runtime_error(fmt::format("{} is damaged, and is compiled again when it is needed",
                                         plain(matches.front()["path"])));
  return matches.front();
}

void printFile(const Json &entry, const std::string &file) {
  const Json &files = entry["manifest"]["files"];
  if (file != "manifest.json" && !files.contains(file))
    throw std::runtime_error(fmt::format("{} has no file '{}'; it has manifest.json {}",
                                         plain(entry["name"]), file, keysOf(files)));
  const auto path = std::filesystem::path(plain(entry["path"])) / file;
  if (!(std::cout << std::ifstream(path, std::ios::binary).rdbuf()))
    throw std::runtime_error("cannot print " + path.string());
}

} // namespace

void listCache(bool json) {
  const Json entries = Json::parse(cacheList());
  if (json)
    return printJson(entries);
  if (entries.empty())
    fmt::print("The cache is empty.\n");

  size_t width = 0;
  for (const Json &entry : entries)
    width = std::max(width, plain(entry["name"]).size());
  for (const Json &entry : entries) {
    const Json &manifest = entry["manifest"];
    fmt::print("{:<{}} {:>6.0f} KiB  {}\n", plain(entry["name"]), width,
               entry["bytes"].get<double>() / 1024,
               manifest.is_null() ? "damaged" : assignments(manifest["constants"]));
  }
}

bool verifyCache(bool json) {
  const Json entries = Json::parse(cacheList());
  std::vector<std::string> damaged;
  for (const Json &entry : entries)
    if (entry["manifest"].is_null())
      damaged.push_back(entry["name"]);
  if (json) {
    printJson({{"intact", entries.size() - damaged.size()}, {"damaged", damaged}});
  } else {
    printRow("intact", "{}", entries.size() - damaged.size());
    for (const std::string &name : damaged)
      printRow("damaged", "{}", name);
  }
  return damaged.empty();
}

void pruneCache(const std::optional<std::string> &maxSize, bool json) {
  const Json report = Json::parse(cachePrune(maxSize ? maxSize->c_str() : nullptr));
  if (json)
    return printJson(report);
  for (const Json &name : report["removed"])
    printRow("removed", "{}", plain(name));
  printRow("left", "{:.0f} KiB", report["bytes"].get<double>() / 1024);
}

bool listDots(bool json) {
  const Json report = Json::parse(cacheFp8());
  if (json) {
    printJson(report);
    return report["fp8"];
  }
  if (report["entries"].empty())
    fmt::print("The cache is empty.\n");
  for (const Json &entry : report["entries"]) {
    fmt::print("{}: {}\n", plain(entry["name"]),
               entry["target"].is_null() ? "damaged"
               : entry["fp8"] == false   ? "NOT fp8"
               : entry["dots"].empty()   ? "no dots"
                                         : "fp8");
    for (const Json &dot : entry["dots"]) {
      fmt::print("  {} x {} -> {}  {}\n", plain(dot["lhs"]), plain(dot["rhs"]),
                 plain(dot["accumulator"]),
                 fmt::join(dot["places"].get<std::vector<std::string>>(), " from "));
      for (const auto &instruction : dot["instructions"].items())
        fmt::print("    {:>3} {}\n", instruction.value().get<int>(), instruction.key());
      if (entry["target"] == "cpu")
        fmt::print("        widened, and multiplied in f32\n");
    }
  }
  return report["fp8"];
}

void showEntry(const ShowOptions &options, bool json) {
  const Json entry = findEntry(options.entry);
  if (!options.file.empty())
    return printFile(entry, options.file);
  if (json)
    return printJson(entry);

  const Json &manifest = entry["manifest"];
  printRow("entry", "{}", plain(entry["path"]));
  printRow("sources", "{}", keysOf(manifest["key"]["sources"]));
  for (const char *field : {"target", "compiler", "assembler", "processor"})
    if (const std::string value = manifest["key"][field]; !value.empty())
      printRow(field, "{}", value);
  printManifest(manifest);
  printRow("files", "{}", keysOf(manifest["files"]));
  for (const Json &warning : manifest["warnings"])
    printRow("warning", "{}", plain(warning));
}

} // namespace kiln::tool
