#include "runtime/Attention/Modules.h"

#include <future>

#include "runtime/Images/KernelLibrary.h"
#include "runtime/Support/Error.h"
#include "runtime/Tuning/Override.h"

namespace kiln::attention {

Module Module::with(const nlohmann::json &changes) const {
  Module changed = *this;
  changed.constants.update(changes);
  return changed;
}

void to_json(nlohmann::json &json, const Module &module) {
  json = {{"module", module.name}, {"constants", module.constants}};
  if (!module.sources.empty())
    json["sources"] = module.sources;
}

static Request requestFor(const Module &module, std::string_view target) {
  return requestForModule(module.name,
                          {std::string(target), module.constants, std::nullopt, module.sources},
                          kernelLibrary());
}

kiln_image obtainModule(const Module &module, kiln_device device, Target target) {
  for (const nlohmann::json &value : module.constants)
    if (target.fp8 == Fp8Format::None && (value == "e4m3" || value == "e5m2"))
      fail(KILN_ERROR_DEVICE,
           "device: this call needs {}, but {} is {}, and {} has no fp8; that takes sm_89 with a "
           "driver for CUDA 12.4, gfx942 or later",
           value.get<std::string>(), spell(device), openDevice(device).description(), target.name);
  const Request request = requestFor(module, target.name);
  return module.isTunable ? tuning::obtainTuned(request, device) : obtainImage(request);
}

std::vector<kiln_image> obtainModules(const std::vector<Module> &modules, kiln_device device) {
  // Only this thread knows that it is frozen, and then there is nothing to wait for.
  const auto policy =
      isFrozen() || modules.size() == 1 ? std::launch::deferred : std::launch::async;
  const Target target = targetOf(device);
  std::vector<std::future<kiln_image>> pending;
  pending.reserve(modules.size());
  for (const Module &module : modules)
    pending.push_back(std::async(policy, obtainModule, module, device, target));

  std::vector<kiln_image> images;
  images.reserve(pending.size());
  for (auto &image : pending)
    images.push_back(image.get());
  return images;
}

kiln_image addModuleToBundle(const Module &module, std::string_view target,
                             const std::filesystem::path &bundle) {
  const Request request = requestFor(module, target);
  kiln_image image = addToBundle(request, bundle);
  const auto choice = tuning::Choices(tuning::tuningFolder()).find(request);
  if (choice)
    image = addToBundle(choice->appliedTo(request), bundle);
  tuning::Choices::ofBundle(bundle).save(request, choice);
  return image;
}

} // namespace kiln::attention
