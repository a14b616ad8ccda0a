// kilnc, the compiler's process. The runtime sends it a request on stdin and reads the image from
// stdout; people and tests name a file instead, and get one file of the result.

#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>
#include <iostream>

#include <CLI/CLI.hpp>

#include "cache/Sources.h"
#include "compiler/Driver/Fit.h"
#include "llvm/Support/Signals.h"

namespace kiln {
namespace {

using Json = nlohmann::json;

/// A mistake is the caller's to fix. A fault, like a signal, is the compiler's.
enum ExitStatus : uint8_t { kSuccess, kMistake, kFault };

struct CommandLine {
  std::string file;
  std::string target = "cpu";
  std::vector<std::string> definitions;
  std::string schedule;
  std::string libraryFolder;
  std::string emit = "manifest";
  CompileOptions options;

  void declare(CLI::App &app) {
    CLI::Option *source =
        app.add_option("file", file, "A .tile file; without one, a request is read from stdin");
    app.add_option("--target", target, "cpu (the default), or a GPU such as sm_90a or gfx942")
        ->needs(source);
    app.add_option("-D", definitions, "Sets a constant: NAME=VALUE")
        ->allow_extra_args(false)
        ->needs(source);
    app.add_option("--schedule", schedule, "JSON that replaces the table's schedule")
        ->needs(source);
    app.add_option("-I", libraryFolder, "A folder in or below which to look for imports")
        ->needs(source);
    app.add_option("--emit", emit, "What to print (default: manifest)")
        ->check(CLI::IsMember(
            {"ttir", "mlir", "llir", "ptx", "cubin", "amdgcn", "hsaco", "so", "manifest"}))
        ->needs(source);
    app.add_option("--nvrtc", options.nvrtcPath, "The NVRTC library that assembles PTX");
    app.add_option("--processor", options.processor, "For cpu, a processor other than the host's");
    app.add_flag("--print-after-passes", options.printAfterPasses,
                 "Prints the IR to stderr after each pass that changes it");
  }

  Request request() const {
    if (file.empty())
      return Json::parse(std::cin).get<Request>();

    Variant variant{.target = target};
    for (const std::string &definition : definitions) {
      auto [name, value] = llvm::StringRef(definition).split('=');
      if (value.empty())
        throw SourceError("-D " + definition + " needs a value, as in -D NAME=VALUE");
      // Whatever is not a number or a truth value is a name, such as bf16.
      variant.constants[name.str()] = Json::accept(value) ? Json::parse(value) : Json(value.str());
    }
    if (!schedule.empty())
      variant.schedule = fromText(schedule);
    return requestForFile(file, variant, {.folder = libraryFolder});
  }
};

ExitStatus fail(ExitStatus status, const std::string &message) {
  std::cerr << "kilnc: " << (status == kFault ? "internal error: " : "error: ") << message << '\n';
  return status;
}

/// The runtime limits the time. A lower limit that the host has set on memory stays.
void limitMemory() {
  static rlimit limit;
  getrlimit(RLIMIT_DATA, &limit);
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_cur, rlim_t{8} << 30);
  setrlimit(RLIMIT_DATA, &limit);
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) {
    std::fprintf(stderr, "kilnc: error: compiling takes more than %lu MiB of memory\n",
                 limit.rlim_cur >> 20);
    std::_Exit(kMistake);
  });
  llvm::install_out_of_memory_new_handler();
}

ExitStatus print(const std::string &bytes) {
  return std::cout << bytes << std::flush ? kSuccess : fail(kFault, "cannot write to stdout");
}

ExitStatus run(CommandLine &commandLine) {
  Request request;
  try {
    request = commandLine.request();
  } catch (const std::exception &error) {
    return fail(kMistake, error.what());
  }

  const std::string wanted = "kernel." + commandLine.emit;
  commandLine.options.lastFile = wanted;
  const Outcome outcome = compileToFit(request, commandLine.options);
  const std::optional<Image> &image = outcome.image;
  std::cerr << outcome.diagnostics;
  if (!image)
    return kMistake;
  if (commandLine.file.empty())
    return print(serialize(*image));

  for (const std::string &warning : image->warnings)
    std::cerr << "kilnc: warning: " << warning << '\n';
  if (commandLine.emit == "manifest")
    return print(toText(*image, 2) + '\n');
  if (!image->files.contains(wanted))
    return fail(kMistake, "there is no " + wanted + ": this compile ends in " + image->loadable);
  return print(image->files.at(wanted));
}

} // namespace
} // namespace kiln

int main(int argc, char **argv) try {
  llvm::sys::PrintStackTraceOnErrorSignal(argv[0]);
  // By itself LLVM would exit with 1, which blames the source.
  llvm::install_fatal_error_handler(
      [](void *, const char *reason, bool) { std::_Exit(kiln::fail(kiln::kFault, reason)); });
  kiln::limitMemory();
  prctl(PR_SET_PDEATHSIG, SIGKILL); // An orphan would have no time limit.

  CLI::App app("Kiln's compiler", "kilnc");
  kiln::CommandLine commandLine;
  commandLine.declare(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? kiln::kSuccess : kiln::kMistake;
  }
  return kiln::run(commandLine);
} catch (const kiln::SourceError &error) {
  return kiln::fail(kiln::kMistake, error.what());
} catch (const std::exception &error) {
  return kiln::fail(kiln::kFault, error.what());
}
