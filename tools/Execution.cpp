#include "tools/Execution.h"

#include <algorithm>
#include <charconv>
#include <chrono>

#include <fmt/format.h>

#include "tools/Commands.h"

namespace kiln::tool {
namespace {

constexpr int64_t kGpuAlignment = 16;
constexpr int64_t kFewQueries = 64;

int64_t workspaceBytes(const Plan &plan, const Problem &p) {
  int64_t queries = 0;
  for (const Lengths &lengths : p.sequences)
    queries += lengths.queries;
  return static_cast<int64_t>(plan.workspaceBytes(p.batch(), queries, p.heads));
}

} // namespace

kiln_device chooseDevice(std::string_view name, std::string_view flag) {
  if (name.empty())
    return defaultDevice();
  if (name == "cpu")
    return {KILN_DEVICE_CPU, 0};
  const std::string_view kind = name.substr(0, name.find(':'));
  kiln_device gpu{kind == "hip" ? KILN_DEVICE_HIP : KILN_DEVICE_CUDA, 0};
  if (kind == "cuda" || kind == "hip") {
    if (name == kind)
      return gpu;
    const auto [end, error] =
        std::from_chars(name.begin() + kind.size() + 1, name.end(), gpu.index);
    if (end == name.end() && error == std::errc())
      return gpu;
  }
  throw UsageError(
      fmt::format("{}: expected cpu, cuda, cuda:N, hip or hip:N, got '{}'", flag, name));
}

std::string nameOf(kiln_device device) {
  if (device.type == KILN_DEVICE_CPU)
    return "cpu";
  return fmt::format("{}:{}", device.type == KILN_DEVICE_HIP ? "hip" : "cuda", device.index);
}

double timeRuns(kiln_device device, int runs, const std::function<void()> &enqueue) {
  const auto start = std::chrono::steady_clock::now();
  for (int run = 0; run < runs; ++run)
    enqueue();
  check(kiln_device_synchronize(device));
  const std::chrono::duration<double> span = std::chrono::steady_clock::now() - start;
  check(kiln_device_check(device));
  return span.count();
}

PlanOptions::PlanOptions(const Problem &p, kiln_plan_options given, kiln_device device)
    : scale(static_cast<float>(p.scale)), options(given) {
  const auto isAligned = [&](int64_t width) {
    return width * bytesOf(options.dtype) % kGpuAlignment == 0;
  };
  const auto hasFewQueries = [](Lengths lengths) { return lengths.queries <= kFewQueries; };
  const bool causal = p.right == 0;
  window = {.left = p.left.value_or(-1), .right = causal ? -1 : p.right.value_or(-1)};

  if (options.dtype == KILN_DTYPE_E4M3 && hasFnuz(device))
    throw std::runtime_error(
        fmt::format("this command writes OCP's e4m3, and {} has FNUZ", nameOf(device)));

  options.device = device;
  options.head_dim = static_cast<int32_t>(p.headDim - (options.has_qv ? p.valueDim : 0));
  options.value_dim = static_cast<int32_t>(p.valueDim);
  options.scale = &scale;
  options.causal = causal;
  options.window = window.left >= 0 || window.right >= 0 ? &window : nullptr;
  options.chunk = p.chunk;
  options.softcap = static_cast<float>(p.softcap);
  options.has_alibi_slopes = !p.slopes.empty();
  options.has_sinks = !p.sinks.empty();
  options.strided =
      device.type != KILN_DEVICE_CPU && !(isAligned(p.headDim) && isAligned(p.valueDim));
  options.fold_heads = p.kvHeads < p.heads && std::ranges::all_of(p.sequences, hasFewQueries);
}

Execution::Execution(const Problem &problem, kiln_plan_options options, Stage &stage)
    : plan(PlanOptions(problem, options, stage.device).options),
      workspace(stage.allocate(KILN_DTYPE_I8, {workspaceBytes(plan, problem)})) {}

double Execution::run(const kiln_plan_arguments &arguments, int runs) const {
  const kiln_tensor &memory = workspace.tensor;
  return timeRuns(memory.device, runs, [&] {
    plan.run(arguments,
             {.workspace = memory.data, .workspace_bytes = static_cast<size_t>(memory.shape[0])});
  });
}

} // namespace kiln::tool
