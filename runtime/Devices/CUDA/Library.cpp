#include "runtime/Devices/CUDA/Library.h"

#include <bit>
#include <utility>

#include "runtime/Support/Error.h"
#include "runtime/Support/Log.h"

namespace kiln::cuda {

Library::Library(const Entry &entry, bool mayTakeCubin) {
  const std::string driverNote = "The driver is for CUDA " + spellVersion(driverVersion());
  std::string cubinProblem;
  if (mayTakeCubin && entry.image.loadable == "kernel.cubin") {
    try {
      load(entry.image, entry.image.loadable);
      return;
    } catch (const Failure &failure) { // As a driver does that is older than NVRTC.
      cubinProblem = failure.what();
    }
  }
  try {
    load(entry.image, "kernel.ptx");
  } catch (const Failure &failure) {
    fail(KILN_ERROR_DEVICE, "cannot load kernel.ptx of {}: {}. {}. {}", entry.name, failure.what(),
         driverNote, errors.data());
  }
  if (!cubinProblem.empty())
    log(LogLevel::Warning,
        fmt::format("{}: the driver assembled the PTX, because it refused the cubin: {}. {}",
                    entry.name, cubinProblem, driverNote));
}

void Library::load(const Image &image, const std::string &file) {
  values = {errors.data(), std::bit_cast<void *>(errors.size() - 1)};
  driver().loadLibrary(&library, image.files.at(file).c_str(), options.data(), values.data(),
                       options.size(), nullptr, nullptr, 0);
  try {
    // The driver is lazy, and would otherwise look at the code only when it is launched.
    for (const Kernel &each : image.kernels)
      functionOf(kernel(each.name));
  } catch (const Failure &) {
    driver().unloadLibrary.unchecked(std::exchange(library, nullptr));
    throw;
  }
}

Handle Library::kernel(const std::string &name) const {
  Handle found = nullptr;
  driver().kernel(&found, library, name.c_str());
  return found;
}

Handle functionOf(Handle kernel) {
  Handle function = nullptr;
  driver().function(&function, kernel);
  return function;
}

} // namespace kiln::cuda
