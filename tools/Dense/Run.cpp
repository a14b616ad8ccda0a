// `kiln run`.
#include "tools/Dense/Backward.h"
#include "tools/Support/Report.h"

namespace kiln::tool {
namespace {

using dense::Accuracy;

constexpr double kLeastTimedSeconds = 0.1;

double secondsPerRun(const auto &pass) {
  for (int runs = 1;; runs *= 2)
    if (const double seconds = pass.run(runs); seconds >= kLeastTimedSeconds)
      return seconds / runs;
}

Json runBackward(dense::Forward &forward) {
  dense::Backward backward(forward);
  const double error = backward.check();
  Json report =
      describeSpeed(secondsPerRun(backward), dense::Backward::kFlops * forward.problem.flops());
  report.update({{"error_over_bound", error}, {"acceptable", error <= 1}});
  return report;
}

void printReport(const Json &report, const Accuracy &accuracy) {
  printRow("shape", "{}", assignments(report["shape"]));
  printRow("device", "{}", plain(report["device"]));
  printRow("target", "{}", plain(report["target"]));
  printOrigin(report);
  printRow("error",
           "out {:.1e} (bound {:.1e}), lse {:.1e} (bound {:.1e}), against float64 on {} rows",
           accuracy.out, accuracy.outBound, accuracy.lse, Accuracy::kLseBound, accuracy.rows);
  printSpeed(report);
  if (report.contains("backward")) {
    printRow("backward", "the worst row's error is {:.2g} of its bound",
             report["backward"]["error_over_bound"].get<double>());
    printSpeed(report["backward"]);
  }
}

} // namespace

void runAttention(const RunOptions &options, bool json) {
  const kiln_device device = dense::prepareDevice(options);
  const dense::Shape shape{options.batch, options.queries, options.keys.value_or(options.queries)};
  dense::Forward forward(options, shape, device);
  const Problem &p = forward.problem;
  Json report = describeImage(forward.image()); // Any later plan finds it in memory.
  const Accuracy accuracy = forward.check();

  report["device"] = nameOf(device);
  report["shape"] = {{"batch", shape.batch},     {"queries", shape.queries},
                     {"keys", shape.keys},       {"heads", p.heads},
                     {"kv_heads", p.kvHeads},    {"head_dim", p.headDim},
                     {"value_dim", p.valueDim},  {"dtype", options.dtype},
                     {"causal", options.causal}, {"window", options.window}};
  report["error"] = {{"out", accuracy.out},   {"out_bound", accuracy.outBound},
                     {"lse", accuracy.lse},   {"lse_bound", Accuracy::kLseBound},
                     {"rows", accuracy.rows}, {"acceptable", accuracy.acceptable()}};
  report.update(describeSpeed(secondsPerRun(forward), p.flops()));
  bool isRight = accuracy.acceptable();
  if (options.backward && isRight) {
    report["backward"] = runBackward(forward);
    isRight = report["backward"]["acceptable"];
  }

  if (json)
    printJson(report);
  else
    printReport(report, accuracy);
  if (!isRight)
    throw std::runtime_error("the error against float64 is out of bounds");
}

} // namespace kiln::tool
