#include "runtime/Api/Info.h"

#include "runtime/Devices/CUDA/CudaDevice.h"
#include "runtime/Devices/HIP/HipDevice.h"
#include "runtime/Images/Compiler.h"
#include "runtime/Images/DiskCache.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/Settings.h"
#include "runtime/Tuning/Choice.h"

namespace kiln {
namespace {

using Json = nlohmann::json;

Json orNull(const std::string &text) { return text.empty() ? Json() : Json(text); }

Json describeTool(const std::filesystem::path &path, const std::string &build) {
  return build.empty() ? Json() : Json{{"path", path}, {"build", build}};
}

Json describeDevice(kiln_device device) {
  Json json{{"name", spell(device)}, {"description", openDevice(device).description()}};
  try {
    json["target"] = targetOf(device, Inquiry::Quick).name;
  } catch (const Failure &failure) {
    if (failure.status != KILN_ERROR_DEVICE)
      throw;
    json["target"] = nullptr;
  }
  return json;
}

} // namespace

Json describeInstallation() {
  const Compiler compiler(kHopperTarget);
  Json info{{"version", kiln_version()},
            {"compiler", describeTool(compiler.kilnc, compiler.builds.compiler)},
            {"nvrtc", describeTool(compiler.nvrtc, compiler.builds.assembler)},
            {"cache", orNull(cacheFolder())},
            {"cache_max_bytes", cacheLimit()},
            {"tuning", orNull(tuning::tuningFolder())}};
  for (const Target &target : kTargets)
    info["targets"].push_back(target.name);
  for (const Setting &setting : kSettings)
    info["settings"].push_back(
        {{"name", setting.name}, {"value", orNull(setting.value())}, {"meaning", setting.meaning}});

  info["devices"].push_back(describeDevice({KILN_DEVICE_CPU, 0}));
  const auto addGpus = [&](kiln_device_type type, int (*count)(), Json &error) {
    try {
      for (int ordinal = 0; ordinal < count(); ++ordinal)
        info["devices"].push_back(describeDevice({type, ordinal}));
    } catch (const Failure &failure) {
      error = failure.what();
    }
  };
  addGpus(KILN_DEVICE_CUDA, cudaDeviceCount, info["cuda_error"]);
  addGpus(KILN_DEVICE_HIP, hipDeviceCount, info["hip_error"]);
  return info;
}

} // namespace kiln
