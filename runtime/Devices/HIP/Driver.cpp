#include "runtime/Devices/HIP/Driver.h"

#include "runtime/Support/Error.h"

namespace kiln::hip {
namespace {

/// One that the process has loaded comes first, since its streams and memory are the caller's.
void *openLibrary() {
  for (const int flags : {RTLD_NOW | RTLD_NOLOAD, RTLD_NOW})
    for (const char *name : {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"})
      if (void *library = dlopen(name, flags))
        return library;
  fail(KILN_ERROR_DEVICE, "device: there is no HIP runtime ({})", dlerror());
}

void resolve(void *library, auto &call) {
  if (!call.resolve(library))
    fail(KILN_ERROR_DEVICE, "device: the HIP runtime lacks {}; Kiln needs ROCm 6 or later",
         call.symbol);
}

Driver load() {
  void *library = openLibrary();
  Driver hip;
#define KILN_RESOLVE_CALL(name, ...) resolve(library, hip.name);
  KILN_HIP_FUNCTIONS(KILN_RESOLVE_CALL)
#undef KILN_RESOLVE_CALL
  hip.errorString =
      reinterpret_cast<decltype(hip.errorString)>(dlsym(library, "hipGetErrorString"));
  return hip;
}

} // namespace

void check(Result result, const char *call) {
  if (result != 0)
    fail(KILN_ERROR_DEVICE, "{}: {}", call, driver().errorString(result));
}

const Driver &driver() {
  static const Driver loaded = load();
  return loaded;
}

} // namespace kiln::hip
