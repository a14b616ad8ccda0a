#include "cache/Fp8Report.h"

#include <regex>
#include <sstream>

namespace kiln {
namespace {

using Json = nlohmann::json;

bool multipliesFp8(const std::string &instruction) {
  static const std::regex operands(R"((\.e4m3|\.e5m2|_fp8|_bf8){2}\b)");
  return std::regex_search(instruction, operands);
}

/// Read from the PTX or AMDGCN itself, so that the verdict does not rest on the compiler's word.
std::map<std::string, int> matrixInstructionsIn(const std::string &code) {
  std::map<std::string, int> found;
  std::istringstream words(code);
  for (std::string word; words >> word;)
    if (word.starts_with("wgmma.mma_async.") || word.starts_with("mma.") ||
        word.starts_with("v_mfma_"))
      ++found[word];
  return found;
}

} // namespace

Json reportFp8(const Entry &entry, const std::string &path) {
  const auto &files = entry.image.files;
  const auto code = files.find(files.contains("kernel.ptx") ? "kernel.ptx" : "kernel.amdgcn");
  const bool hasCode = code != files.end();
  const auto inCode = matrixInstructionsIn(hasCode ? code->second : "");
  const auto isFp8 = [](const std::string &dtype) { return dtype == "e4m3" || dtype == "e5m2"; };
  const auto isProven = [&](const auto &counted) {
    return inCode.contains(counted.first) && multipliesFp8(counted.first);
  };

  bool all = std::ranges::all_of(inCode, isProven);
  Json dots = Json::array();
  for (const Dot &dot : entry.image.dots) {
    const bool holds = isFp8(dot.lhs) && isFp8(dot.rhs) && hasCode != dot.instructions.empty() &&
                       std::ranges::all_of(dot.instructions, isProven);
    dots.emplace_back(dot)["fp8"] = holds;
    all = all && holds;
  }
  return {{"name", entry.name},
          {"path", path},
          {"target", Json::parse(entry.manifest).at("key").at("target")},
          {"dots", dots},
          {"fp8", all}};
}

Json reportFp8(const Store &store) {
  Json entries = Json::array();
  bool all = true, hasDot = false;
  for (const std::string &name : store.entryNames()) {
    const std::string path = store.pathOf(name);
    const std::optional<Entry> entry = store.read(name);
    const Json &report = entries.emplace_back(entry ? reportFp8(*entry, path)
                                                    : Json{{"name", name},
                                                           {"path", path},
                                                           {"target", nullptr},
                                                           {"dots", Json::array()},
                                                           {"fp8", false}});
    all = all && report["fp8"] == true;
    hasDot = hasDot || !report["dots"].empty();
  }
  return {{"entries", entries}, {"fp8", all && hasDot}};
}

} // namespace kiln
