#include "runtime/Devices/Device.h"

#include <bit>

#include "runtime/Devices/CPU/CpuDevice.h"
#include "runtime/Devices/CUDA/CudaDevice.h"
#include "runtime/Devices/HIP/HipDevice.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/Log.h"

namespace kiln {

Device &openDevice(kiln_device device) {
  if (device.type == KILN_DEVICE_CPU && device.index == 0)
    return cpuDevice();
  if (device.type == KILN_DEVICE_CUDA && device.index >= 0)
    return cudaDevice(device.index);
  if (device.type == KILN_DEVICE_HIP && device.index >= 0)
    return hipDevice(device.index);
  refuse("device: there is no {}", spell(device));
}

Target targetOf(kiln_device device, Inquiry inquiry) {
  Device &opened = openDevice(device);
  const auto forced = forcedTarget();
  const bool isForced = forced && forced->deviceType == device.type;
  std::vector<std::string_view> tried;
  std::vector<Target> suited;
  for (const Target &target : kTargets) {
    if (target.deviceType != device.type || (isForced && target.name != forced->name))
      continue;
    tried.push_back(target.name);
    if (opened.runs(target))
      suited.push_back(target);
  }
  if (suited.empty())
    fail(KILN_ERROR_DEVICE, "device: {} is {}, and cannot run {} {}", spell(device),
         opened.description(), isForced ? "KILN_TARGET's" : "any of", fmt::join(tried, ", "));

  while (const auto lack = opened.driverLacks(suited.back(), inquiry)) {
    suited.pop_back();
    if (suited.empty())
      fail(KILN_ERROR_DEVICE, "device: {}", *lack);
    log(LogLevel::Info,
        fmt::format("trying {} for {}: {}", suited.back().name, spell(device), *lack));
  }
  return suited.back();
}

kiln_device defaultDevice() {
  if (const auto forced = forcedTarget())
    return {forced->deviceType, 0};
  std::vector<std::string> problems;
  for (const kiln_device_type type : {KILN_DEVICE_CUDA, KILN_DEVICE_HIP}) {
    try {
      return {targetOf({type, 0}, Inquiry::Quick).deviceType, 0};
    } catch (const Failure &failure) {
      problems.emplace_back(failure.what());
    }
  }
  log(LogLevel::Info, fmt::format("using the CPU: {}", fmt::join(problems, "; ")));
  return {KILN_DEVICE_CPU, 0};
}

void checkSharedMemory(const Kernel &kernel, const Device &device) {
  if (const int64_t most = device.sharedBytes(); kernel.sharedBytes > most)
    fail(KILN_ERROR_DEVICE, "{} needs {} bytes of shared memory, and a block has at most {} on {}",
         kernel.name, kernel.sharedBytes, most, device.description());
}

void *checkedWorkspace(const kiln_launch_options &options, size_t bytes, const char *advice) {
  constexpr size_t kAlignment = 16;
  const size_t given = options.workspace ? options.workspace_bytes : 0;
  if (given < bytes)
    refuse("workspace: expected at least {} bytes, got {}{}", bytes, given, advice);
  if (std::bit_cast<uintptr_t>(options.workspace) % kAlignment != 0)
    refuse("workspace: must be aligned to {} bytes, but lies at {}", kAlignment, options.workspace);
  return options.workspace;
}

std::string spell(kiln_device device) {
  switch (device.type) {
  case KILN_DEVICE_CPU:
    return device.index == 0 ? "cpu" : fmt::format("cpu:{}", device.index);
  case KILN_DEVICE_CUDA:
    return fmt::format("cuda:{}", device.index);
  case KILN_DEVICE_HIP:
    return fmt::format("hip:{}", device.index);
  }
  return fmt::format("device of type {}", static_cast<int>(device.type));
}

} // namespace kiln
