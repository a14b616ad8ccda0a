#include "compiler/Codegen/Linker.h"

#include <sys/mman.h>
#include <system_error>
#include <unistd.h>

#include "cache/Files.h"
#include "lld/Common/Driver.h"
#include "llvm/ADT/STLFunctionalExtras.h"

LLD_HAS_DRIVER(elf)

namespace kiln {
namespace {

/// LLD wants paths. These lead to memory, so that a compile needs no folder that it can write.
class MemoryFile {
public:
  MemoryFile() : descriptor(memfd_create("kilnc", MFD_CLOEXEC)) {
    if (descriptor < 0)
      throw std::system_error(errno, std::generic_category(), "memfd_create");
  }
  MemoryFile(const MemoryFile &) = delete;
  MemoryFile &operator=(const MemoryFile &) = delete;
  ~MemoryFile() { close(descriptor); }

  const char *path() const { return name.c_str(); }

  void captureStdout(llvm::function_ref<void()> body) const {
    int original = dup(STDOUT_FILENO);
    dup2(descriptor, STDOUT_FILENO);
    body();
    llvm::outs().flush();
    dup2(original, STDOUT_FILENO);
    close(original);
  }

private:
  int descriptor;
  std::string name = "/proc/self/fd/" + std::to_string(descriptor);
};

} // namespace

std::string linkSharedObject(llvm::StringRef object) {
  MemoryFile input, output;
  writeFile(input.path(), object);

  std::string messages;
  llvm::raw_string_ostream stream(messages);
  // For any output but stdout, LLD would first make a file beside it.
  auto arguments = {"ld.lld", "--shared", "--no-undefined", "--threads=1", input.path(), "-o", "-"};
  lld::Result result{};
  output.captureStdout(
      [&] { result = lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}}); });
  if (result.retCode != 0)
    throw std::runtime_error(messages);
  return readFile(output.path());
}

} // namespace kiln
