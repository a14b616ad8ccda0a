// `kiln tune`: the library's search, with trials on dense problems.
#include <cmath>
#include <deque>

#include "tools/Dense/Backward.h"
#include "tools/Support/Report.h"

namespace kiln::tool {
namespace {

/// The check between two bursts is the rest that keeps a GPU under its power limit.
constexpr double kBurstSeconds = 0.015;

bool isRight(dense::Forward &pass) { return pass.check().acceptable(); }
bool isRight(dense::Backward &pass) { return pass.check() <= 1; }

/// The geometric mean of the passes' times, or nothing if one is wrong.
std::optional<double> runTrial(auto &passes) try {
  double logarithms = 0;
  for (auto &pass : passes) {
    if (!isRight(pass))
      return std::nullopt;
    const int runs = static_cast<int>(std::ceil(kBurstSeconds / pass.run(1)));
    logarithms += std::log(pass.run(runs) / runs);
  }
  return std::exp(logarithms / static_cast<double>(passes.size()));
} catch (const StrayWrite &) {
  return std::nullopt;
}

void printKernel(const Json &kernel) {
  const auto spell = [](const Json &choice) {
    return assignments(choice["constants"]) + " " + choice["schedule"].dump();
  };
  const Json &candidates = kernel["candidates"];
  printRow("kernel", "{} for {}", plain(kernel["variant"]["module"]), plain(kernel["target"]));
  printRow("tried", "{} candidates, of which {} were timed", candidates.size(),
           std::count_if(candidates.begin(), candidates.end(),
                         [](const Json &each) { return each.contains("seconds"); }));
  printRow("table", "{}", spell(kernel["table"]));
  if (kernel["file"].is_null())
    return printRow("choice", "the table's, which none beat");
  printRow("choice", "{}", spell(kernel["choice"]));
  printRow("gain", "{:.3f} times as fast", kernel["gain"].get<double>());
  printRow("saved", "{}", plain(kernel["file"]));
}

} // namespace

void tuneAttention(const TuneOptions &options, bool json) {
  const kiln_device device = dense::prepareDevice(options);
  std::deque<dense::Forward> forwards;
  std::deque<dense::Backward> backwards;
  for (const auto &[batch, queries, keys] : options.shapes) {
    dense::Forward &forward =
        forwards.emplace_back(options, dense::Shape{batch, queries, keys}, device);
    if (options.backward && !isRight(forward))
      throw std::runtime_error("the forward pass's error against float64 is out of bounds");
    if (options.backward)
      backwards.emplace_back(forward);
  }

  const auto trial = [&] { return options.backward ? runTrial(backwards) : runTrial(forwards); };
  const Json report = Json::parse(tune(trial, {.rounds = options.rounds, .jobs = options.jobs}));
  if (json)
    return printJson(report);
  for (const Json &kernel : report)
    printKernel(kernel);
}

} // namespace kiln::tool
