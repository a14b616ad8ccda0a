#include "runtime/Images/Nvrtc.h"

#include <dlfcn.h>
#include <link.h>

#include <array>

#include "runtime/Support/Error.h"
#include "runtime/Support/PerProcess.h"
#include "runtime/Support/Settings.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr std::array kSonames{"libnvrtc.so.13", "libnvrtc.so.12"};

/// The file that the dynamic loader gives for the first soname it can find in `folder`, or, if
/// that is empty, on its own search path.
fs::path locate(const fs::path &folder, int flags = 0) {
  for (const char *soname : kSonames) {
    if (void *library = dlopen((folder / soname).c_str(), RTLD_LAZY | flags)) {
      link_map *map = nullptr;
      dlinfo(library, RTLD_DI_LINKMAP, static_cast<void *>(&map));
      fs::path path = fs::absolute(map->l_name);
      dlclose(library);
      return path;
    }
  }
  return {};
}

/// Looked for once, as that maps a hundred megabytes.
struct InstalledNvrtc {
  InstalledNvrtc() : path(locate({})) {
    if (const fs::path home = environmentVariable("CUDA_HOME"); path.empty() && !home.empty())
      path = locate(home / "lib64");
  }

  fs::path path;
};

} // namespace

fs::path findNvrtc() {
  if (const std::string chosen = kNvrtc.value(); !chosen.empty()) {
    if (chosen == "none")
      return {};
    if (!fs::is_regular_file(chosen))
      refuse("{}: expected the path of NVRTC or none, but '{}' is no file", kNvrtc.name, chosen);
    return fs::absolute(chosen);
  }
  const fs::path loaded = locate({}, RTLD_NOLOAD);
  return loaded.empty() ? perProcess<InstalledNvrtc>().path : loaded;
}

} // namespace kiln
