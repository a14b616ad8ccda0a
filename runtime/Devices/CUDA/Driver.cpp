#include "runtime/Devices/CUDA/Driver.h"

#include <dlfcn.h>

#include "runtime/Support/Error.h"

namespace kiln::cuda {
namespace {

std::string explain(const Driver &cu, Result result) {
  const char *name = nullptr;
  const char *meaning = nullptr;
  if (cu.errorName.unchecked(result, &name) != 0 || cu.errorString.unchecked(result, &meaning) != 0)
    return fmt::format("CUDA error {}", result);
  return fmt::format("{} ({})", meaning, name);
}

void resolve(void *library, auto &call) {
  if (!call.resolve(library))
    fail(KILN_ERROR_DEVICE, "device: the CUDA driver lacks {}; Kiln needs one for CUDA 12 or later",
         call.symbol);
}

Driver load() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library)
    fail(KILN_ERROR_DEVICE, "device: there is no CUDA driver ({})", dlerror());

  Driver cu;
#define KILN_RESOLVE_CALL(name, ...) resolve(library, cu.name);
  KILN_CUDA_FUNCTIONS(KILN_RESOLVE_CALL)
#undef KILN_RESOLVE_CALL
#define KILN_TRY_CALL(name, ...) cu.name.resolve(library);
  KILN_CUDA_LATER_FUNCTIONS(KILN_TRY_CALL)
#undef KILN_TRY_CALL
  if (const Result result = cu.init.unchecked(0); result != 0)
    fail(KILN_ERROR_DEVICE, "device: the CUDA driver cannot start: {}", explain(cu, result));
  return cu;
}

} // namespace

void check(Result result, const char *call) {
  if (result != 0)
    fail(KILN_ERROR_DEVICE, "{}: {}", call, explain(driver(), result));
}

const Driver &driver() {
  static const Driver loaded = load();
  return loaded;
}

int driverVersion() {
  int version = 0;
  driver().version(&version);
  return version;
}

std::string spellVersion(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

} // namespace kiln::cuda
