#include "compiler/Driver/Fit.h"

#include <limits>

using nlohmann::json;

namespace kiln {

/// In the order of their cost in speed. The compiler refuses those that do not suit a kernel.
static std::vector<json> remedies() {
  return {{{"producer_registers", 24}}, {{"producer_registers", 56}}, {{"warpgroups", 2}},
          {{"warpgroups", 3}},          {{"warpgroups", 4}},          {{"warpgroups", 1}},
          {{"split_columns", true}},    {{"slice_depth", 64}}};
}

static int64_t spillOf(const Outcome &outcome) {
  if (!outcome.image)
    return std::numeric_limits<int64_t>::max();
  int64_t bytes = 0;
  for (const Kernel &kernel : outcome.image->kernels)
    bytes += kernel.spillBytes;
  return bytes;
}

Outcome compileToFit(const Request &request, const CompileOptions &options) {
  Outcome best = compile(request, options);
  if (request.schedule || request.table || !best.wasScheduled)
    return best;

  Request trial = request;
  json schedule = json::object();
  for (const json &remedy : remedies()) {
    if (spillOf(best) == 0)
      break;
    trial.schedule.emplace(schedule).update(remedy);
    if (Outcome outcome = compile(trial, options); spillOf(outcome) < spillOf(best)) {
      best = std::move(outcome);
      schedule = best.image->row.schedule = *trial.schedule;
    }
  }
  if (!best.image)
    best.diagnostics += "note: no schedule that the compiler tried mends this\n";
  else if (spillOf(best) > 0 && !best.largestTiles.empty())
    best.image->warnings.push_back(
        "no schedule that the compiler tried avoids that, so make the largest tiles smaller: " +
        best.largestTiles);
  return best;
}

} // namespace kiln
