// Every setting. Each is read when it is needed, so a change takes effect at the next planning.
#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <string_view>

namespace kiln {

struct Setting {
  const char *name;
  const char *meaning;

  /// From `configure`, or else from the environment. Empty if it is unset.
  std::string value() const;
};

constexpr Setting kCacheDir{"KILN_CACHE_DIR", "The cache's folder"};
constexpr Setting kCacheMaxSize{"KILN_CACHE_MAX_SIZE", "The size that the cache is kept within"};
constexpr Setting kBundle{"KILN_BUNDLE",
                          "A folder from `kiln warm`, in place of cache and compiler"};
constexpr Setting kKernelDir{"KILN_KERNEL_DIR",
                             "A folder of kernels that replace the built-in ones"};
constexpr Setting kTuningDir{"KILN_TUNING_DIR",
                             "The folder in which `kiln tune` saves its choices"};
constexpr Setting kTarget{"KILN_TARGET", "The target to use, and so the default device"};
constexpr Setting kLog{"KILN_LOG", "What is logged: off, warning or info"};
constexpr Setting kCompiler{"KILN_COMPILER", "The path of kilnc"};
constexpr Setting kNvrtc{"KILN_NVRTC", "The path of NVRTC, or none to let the driver assemble"};

constexpr std::array kSettings{kCacheDir, kCacheMaxSize, kBundle,   kKernelDir, kTuningDir,
                               kTarget,   kLog,          kCompiler, kNvrtc};

/// Overrides the environment; a null `value` undoes that.
void configure(std::string_view name, const char *value);

/// Changes whenever planning might find other kernels than before: `configure` has changed a value,
/// or `unsettle` was called.
uint64_t settingsEpoch();
void unsettle();

/// The setting's folder, or else `name` in the XDG home that `variable` gives, which by default is
/// `inHome` in the user's own. Empty if the user has no home.
std::filesystem::path folderOf(const Setting &setting, const char *variable, const char *inHome,
                               const char *name);

/// Empty if the variable is unset.
std::string environmentVariable(const char *name);

} // namespace kiln
