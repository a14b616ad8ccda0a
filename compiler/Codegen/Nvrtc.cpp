#include "compiler/Codegen/Nvrtc.h"

#include <dlfcn.h>

#include <filesystem>

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace kiln {
namespace {

/// The PTX gets to the assembler by a way that NVIDIA does not document, and the cubins of 12.1 end
/// in a device error. Those of each release in this range have been seen to run right.
constexpr std::pair kOldestGoodNvrtc{12, 4}, kNewestGoodNvrtc{13, 5};

/// The few functions of nvrtc.h that Kiln calls, so that it builds where there is no CUDA. Each
/// returns zero on success.
struct Nvrtc {
  using Program = void *;
  using GetSize = int (*)(Program, size_t *);
  using GetBytes = int (*)(Program, char *);

  int (*getVersion)(int *major, int *minor);
  int (*createProgram)(Program *, const char *source, const char *name, int headerCount,
                       const char *const *headers, const char *const *headerNames);
  int (*destroyProgram)(Program *);
  int (*compileProgram)(Program, int optionCount, const char *const *options);
  GetSize getLogSize, getCubinSize;
  GetBytes getLog, getCubin;

  bool load(const std::string &path) {
    void *library = dlopen(path.c_str(), RTLD_LAZY);
    auto bind = [&]<typename Function>(Function &function, const char *name) {
      function = reinterpret_cast<Function>(dlsym(library, name));
      return function != nullptr;
    };
    return library && bind(getVersion, "nvrtcVersion") &&
           bind(createProgram, "nvrtcCreateProgram") &&
           bind(destroyProgram, "nvrtcDestroyProgram") &&
           bind(compileProgram, "nvrtcCompileProgram") &&
           bind(getLogSize, "nvrtcGetProgramLogSize") && bind(getLog, "nvrtcGetProgramLog") &&
           bind(getCubinSize, "nvrtcGetCUBINSize") && bind(getCubin, "nvrtcGetCUBIN");
  }

  static std::string read(Program program, GetSize getSize, GetBytes getBytes) {
    size_t size = 0;
    getSize(program, &size);
    std::string bytes(size, '\0');
    getBytes(program, bytes.data());
    return bytes;
  }
};

} // namespace

llvm::Expected<NvrtcOutput> runNvrtc(const std::string &path, const std::string &source,
                                     const std::vector<std::string> &options) {
  Nvrtc nvrtc{};
  if (!nvrtc.load(path))
    return llvm::createStringError(llvm::StringRef(dlerror()));

  int major = 0, minor = 0;
  nvrtc.getVersion(&major, &minor);
  if (std::pair version(major, minor); version < kOldestGoodNvrtc || version > kNewestGoodNvrtc)
    return llvm::createStringError(
        "its version is %d.%d, and only %d.%d to %d.%d are known to assemble Kiln's PTX rightly",
        major, minor, kOldestGoodNvrtc.first, kOldestGoodNvrtc.second, kNewestGoodNvrtc.first,
        kNewestGoodNvrtc.second);
  // NVRTC asks the loader for this by name, and a wheel's folder is not on the loader's path.
  const std::string builtins = llvm::formatv("libnvrtc-builtins.so.{0}.{1}", major, minor);
  dlopen(std::filesystem::path(path).replace_filename(builtins).c_str(), RTLD_LAZY);

  Nvrtc::Program program = nullptr;
  if (nvrtc.createProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr) != 0)
    return llvm::createStringError("it could not create a program");
  llvm::scope_exit destroy([&] { nvrtc.destroyProgram(&program); });

  auto arguments = llvm::map_to_vector(options, [](auto &option) { return option.c_str(); });
  // A hit in the cache that NVRTC has from 12.9 on would come with an empty log.
  if (std::pair(major, minor) >= std::pair(12, 9))
    arguments.push_back("--no-cache");
  int status = nvrtc.compileProgram(program, static_cast<int>(arguments.size()), arguments.data());
  std::string log = Nvrtc::read(program, nvrtc.getLogSize, nvrtc.getLog);
  log = llvm::StringRef(log).rtrim('\0').rtrim().str();
  if (status != 0)
    return llvm::createStringError(log);
  return NvrtcOutput{Nvrtc::read(program, nvrtc.getCubinSize, nvrtc.getCubin), log};
}

} // namespace kiln
