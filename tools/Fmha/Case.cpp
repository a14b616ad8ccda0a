#include "tools/Fmha/Case.h"

#include <bit>
#include <cmath>
#include <mutex>

#include "tools/Fmha/Verdict.h"
#include "tools/Harness/Execution.h"

namespace kiln::tool::fmha {
namespace {

constexpr uint32_t kSeed = 1234;

float alibiSlope(int head, int heads) {
  const auto whole = static_cast<int>(std::bit_floor(static_cast<unsigned>(heads)));
  const double exponent = head < whole ? 8.0 * (head + 1) : 4.0 * (2 * (head - whole) + 1);
  return static_cast<float>(std::exp2(-exponent / whole));
}

Problem describe(const Case &c) {
  Problem p{.heads = int64_t{c.heads} * c.groupedHeads,
            .kvHeads = c.kvHeads.value_or(c.heads),
            .headDim = c.headDim,
            .valueDim = c.valueDim != 0 ? c.valueDim : c.headDim,
            .scale = c.scale != 0 ? c.scale : 1 / std::sqrt(c.headDim),
            .chunk = c.chunk,
            .softcap = c.softcap};
  if (c.window && *c.window < c.longest)
    p.left = *c.window - 1;
  if (c.mask != Mask::Padding || p.left || c.chunk != 0 || c.alibi || c.isGenerationMla())
    p.right = 0;

  requireMemory(static_cast<double>(c.batch) * c.heads * c.groupedHeads * sizeof(Lengths));
  std::mt19937 random(kSeed); // NOLINT(bugprone-random-generator-seed): runs are to be repeatable.
  const int shortest = std::min(c.shortest.value_or(c.longest), c.longest);
  std::uniform_int_distribution length(shortest, c.allShortest ? shortest : c.longest);
  for (int batch = 0; batch < c.batch; ++batch) {
    const int keys = length(random);
    p.sequences.push_back({c.queries.value_or(keys) / c.groupedHeads, keys});
  }
  for (int head = 0; head < p.heads; ++head) {
    if (c.alibi)
      p.slopes.push_back(alibiSlope(head, static_cast<int>(p.heads)));
    if (c.sinks)
      p.sinks.push_back(static_cast<float>(std::uniform_int_distribution(-2, 2)(random)));
  }
  return p;
}

Execution plan(const Case &c, const Problem &problem, const Operands &operands, Arena &arena) {
  StatedOptions options(problem);
  if (c.mask == Mask::Custom)
    options.sides.right = -1; // The mask has to do its work alone.
  options.descale_blocks = c.sageBlocks;
  options.max_seqlen_q = c.queries.value_or(c.longest) / c.groupedHeads;
  return {options, operands.arguments, arena};
}

Inputs drawInputs(const Problem &p, const Case &c) {
  const auto draw = [&](const Data &data, double usualScale, int64_t width, uint32_t seed) {
    std::uniform_int_distribution whole(-(data.range / 2), (data.range - 1) / 2);
    const auto next = [&](std::mt19937 &random) {
      return roundTo(c.dtype, data.ones ? 1 : whole(random) * data.scale.value_or(usualScale));
    };
    return RandomRows(c.storedDtype(), width, seed, next, c.isSage() ? Case::kSageDescale : 1);
  };
  // Rows that are drawn alike start alike, whatever their width.
  return {draw(c.q, 1, p.headDim, 1), draw(c.k, 1, p.headDim, 2),
          c.isGenerationMla() ? draw(c.k, 1, p.valueDim, 2)
                              : draw(c.v, c.dtype == KILN_DTYPE_E4M3 ? 1 : 0.125, p.valueDim, 3)};
}

double usualEpsilon(const Case &c) {
  if (c.storedDtype() == KILN_DTYPE_E4M3)
    return c.isSage() ? 0.05 : 0.15;
  return c.dtype == KILN_DTYPE_F16 ? 0.015 : 0.025;
}

/// One case at a time has the device, so that its time, and a fault, are its own. So a kiln::Error
/// from a broken device is never that of the case that broke it.
double secondsPerRun(const Execution &execution, const Operands &operands, const Case &c) {
  static std::mutex turn;
  const std::scoped_lock lock(turn);
  check(kiln_device_synchronize(operands.out.tensor.device));
  try {
    if (c.warmUpRuns != 0)
      execution.run(c.warmUpRuns);
    return execution.run(c.runs) / c.runs;
  } catch (const Error &error) {
    throw std::runtime_error(error.what());
  }
}

} // namespace

Json run(const Case &c, Arena &arena) {
  if (c.storedDtype() == KILN_DTYPE_E4M3 && hasFnuz(arena.device))
    throw std::runtime_error(
        fmt::format("this command writes OCP's e4m3, and {} has FNUZ", nameOf(arena.device)));
  arena.clear();
  const Problem problem = describe(c);
  // The library refuses bad sizes before anything is drawn in them.
  variants(kiln_plan_options{.dtype = c.dtype, .head_dim = c.headDim, .value_dim = c.valueDim});
  const Inputs inputs = drawInputs(problem, c);
  const Operands operands(c, problem, inputs, arena);
  const Execution execution = plan(c, problem, operands, arena);
  arena.upload();

  Json report = describeSpeed(secondsPerRun(execution, operands, c), problem.flops());
  report["device"] = nameOf(arena.device);
  report["image"] = describeImage(execution.image());
  report["image"].erase("manifest");
  if (c.skipsChecks) {
    report.update({{"passed", true}, {"summary", "not checked"}});
    return report;
  }

  arena.download(operands.out, "the output");
  if (operands.statistics)
    arena.download(*operands.statistics, "the softmax statistics");
  report.update(judge(problem, inputs, operands, c.epsilon.value_or(usualEpsilon(c))));
  return report;
}

} // namespace kiln::tool::fmha
