#include "runtime/Images/Compiler.h"

#include <dlfcn.h>

#include <atomic>

#include "runtime/Images/Nvrtc.h"
#include "runtime/Images/Process.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/PerProcess.h"
#include "runtime/Support/Settings.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr int kExitMistake = 1;

struct Host {
  std::string processor = identifyProcessor();
  std::atomic<uint64_t> compiles;
  std::atomic<double> milliseconds;
};

fs::path locateLibrary() noexcept {
  Dl_info library{};
  dladdr(&kExitMistake, &library);
  std::error_code ignored;
  return fs::canonical(library.dli_fname, ignored);
}

/// Resolved while loading, as the loader's path may be relative to a folder that the host leaves.
const fs::path kLibrary = locateLibrary();

std::string trimmed(std::string text) {
  text.erase(text.find_last_not_of(" \n") + 1);
  return text;
}

} // namespace

Builds anyBuild(Target target) {
  return {.processor = target.deviceType == KILN_DEVICE_CPU ? perProcess<Host>().processor : ""};
}

Compiler::Compiler(Target target) : kilnc(kCompiler.value()), builds(anyBuild(target)) {
  if (kilnc.empty())
    kilnc = kLibrary.parent_path().parent_path() / "bin/kilnc";
  if (fs::is_regular_file(kilnc))
    builds.compiler = identifyBuild(kilnc);

  if (target.deviceType == KILN_DEVICE_CUDA)
    nvrtc = findNvrtc();
  if (!nvrtc.empty())
    builds.assembler = identifyBuild(nvrtc);
}

Image Compiler::compile(const Request &request) const {
  if (builds.compiler.empty())
    fail(KILN_ERROR_COMPILER,
         "{} for {} is not in the cache, and there is no compiler at {}; set {}", request.module,
         request.target, kilnc.string(), kCompiler.name);

  std::vector<std::string> command{kilnc};
  if (!nvrtc.empty())
    command.insert(command.end(), {"--nvrtc", nvrtc});
  ProcessResult result;
  const auto start = std::chrono::steady_clock::now();
  try {
    result = runProcess(command, toText(request), timeLimit);
  } catch (const std::system_error &error) {
    throw Failure(KILN_ERROR_COMPILER, error.what());
  }
  ++perProcess<Host>().compiles;
  perProcess<Host>().milliseconds +=
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();

  std::string errors = trimmed(result.errors);
  if (result.exitCode == kExitMistake && !errors.empty())
    throw Failure(KILN_ERROR_SOURCE, errors);

  // A host that reaps children itself hides the exit code. A whole image then speaks for itself.
  if (result.exitCode == 0 || (!result.exitCode && !result.output.empty())) {
    try {
      return deserializeImage(result.output);
    } catch (const std::exception &error) {
      result.ending += fmt::format(" but gave no valid image ({:.200})", error.what());
    }
  }
  fail(KILN_ERROR_COMPILER, "while compiling {} for {}, {} {}{}{}", request.module, request.target,
       kilnc.string(), result.ending, errors.empty() ? "" : ":\n", errors);
}

uint64_t compileCount() { return perProcess<Host>().compiles; }

double compileMilliseconds() { return perProcess<Host>().milliseconds; }

} // namespace kiln
