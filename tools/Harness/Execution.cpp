#include "tools/Harness/Execution.h"

#include <charconv>
#include <chrono>

#include <fmt/format.h>

#include "tools/Commands.h"

namespace kiln::tool {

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

StatedOptions::StatedOptions(const Problem &p)
    : kiln_plan_options{.scale = &factor,
                        .window = &sides,
                        .chunk = p.chunk,
                        .softcap = static_cast<float>(p.softcap)},
      factor(static_cast<float>(p.scale)),
      sides{.left = p.left.value_or(-1), .right = p.right.value_or(-1)} {}

Execution::Execution(const kiln_plan_options &options, const kiln_plan_arguments &arguments,
                     Arena &arena)
    : arguments(arguments), plan(options, arguments),
      workspace(
          arena.allocate(KILN_DTYPE_I8, {static_cast<int64_t>(plan.workspaceBytes(arguments))})) {}

double Execution::run(int runs) const {
  const kiln_tensor &memory = workspace.tensor;
  return timeRuns(memory.device, runs, [&] {
    plan.run(arguments,
             {.workspace = memory.data, .workspace_bytes = static_cast<size_t>(memory.shape[0])});
  });
}

} // namespace kiln::tool
