// `kiln fmha`: one case, or a file of them on several threads.
#include <atomic>
#include <fstream>
#include <iostream>
#include <mutex>
#include <thread>

#include "tools/Commands.h"
#include "tools/Fmha/Flags.h"
#include "tools/Harness/Execution.h"
#include "tools/Support/Processors.h"

namespace kiln::tool {
namespace fmha {
namespace {

const char *wordFor(const Json &report) { return report["passed"] == true ? "passed" : "FAILED"; }

bool runSingle(const Invocation &invocation, kiln_device device) {
  Arena arena(device);
  const Json report = run(invocation.single, arena);
  if (invocation.json) {
    printJson(report);
    return report["passed"];
  }
  if (invocation.single.verbosity != 0) {
    printRow("device", "{}", plain(report["device"]));
    printOrigin(report["image"]);
    printSpeed(report);
  }
  printRow(wordFor(report), "{}", plain(report["summary"]));
  return report["passed"];
}

/// Without the blank ones and the comments.
std::vector<std::string> readLines(const std::string &path) {
  std::ifstream file;
  std::istream &input = path == "-" ? std::cin : (file.open(path), file);
  std::vector<std::string> lines;
  for (std::string line; std::getline(input >> std::ws, line);)
    if (!line.starts_with('#'))
      lines.push_back(line);
  if (!input.eof())
    throw std::system_error(errno, std::generic_category(), "-batch: cannot read " + path);
  if (lines.empty())
    throw std::runtime_error(fmt::format("-batch: {} has no command", path));
  return lines;
}

/// Prints each line's result as soon as it is known.
class Batch {
public:
  Batch(const Invocation &invocation, kiln_device device)
      : lines(readLines(invocation.batchFile)), device(device), json(invocation.json) {}

  bool runOn(int jobs) {
    check(kiln_device_synchronize(device));
    std::vector<std::jthread> workers;
    for (int job = 0; job < jobs; ++job)
      workers.emplace_back([this] { work(); });
    workers.clear();

    if (!json)
      fmt::print("{} passed, {} failed\n", passed, failed);
    if (passed + failed < lines.size())
      throw std::runtime_error(fmt::format("a fault broke {}, so {} commands were not run",
                                           nameOf(device), lines.size() - passed - failed));
    return failed == 0;
  }

private:
  void work() {
    Arena arena(device);
    for (size_t index = 0; (index = next++) < lines.size();) {
      try {
        print(lines[index], run(parseCase(lines[index]), arena));
      } catch (const std::exception &error) {
        const bool broken = kiln_device_synchronize(device) != KILN_OK;
        const bool bystander = broken && dynamic_cast<const Error *>(&error);
        if (broken)
          next = lines.size();
        if (!bystander)
          print(lines[index], {{"passed", false}, {"summary", error.what()}});
      }
    }
  }

  void print(const std::string &line, Json report) {
    const std::scoped_lock lock(mutex);
    ++(report["passed"] == true ? passed : failed);
    report["case"] = line;
    if (json)
      printJson(report, kOneLine);
    else
      fmt::print("{}  {}: {}\n", wordFor(report), line, plain(report["summary"]));
    std::fflush(stdout);
  }

  const std::vector<std::string> lines;
  const kiln_device device;
  const bool json;
  std::atomic<size_t> next = 0;
  std::mutex mutex; ///< Guards the output and the counts.
  size_t passed = 0;
  size_t failed = 0;
};

} // namespace
} // namespace fmha

bool runFmha(std::vector<std::string> words) {
  const fmha::Invocation invocation = fmha::parseInvocation(std::move(words));
  if (!invocation.help.empty()) {
    fmt::print("{}", invocation.help);
    return true;
  }
  const kiln_device device = chooseDevice(invocation.device, "-device");
  if (invocation.batchFile.empty())
    return fmha::runSingle(invocation, device);
  return fmha::Batch(invocation, device)
      .runOn(invocation.jobs != 0 ? invocation.jobs : processorCount());
}

} // namespace kiln::tool
