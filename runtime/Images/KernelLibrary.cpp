#include "runtime/Images/KernelLibrary.h"

#include "runtime/Support/Error.h"
#include "runtime/Support/Settings.h"

namespace kiln {

SourceLibrary kernelLibrary() {
  SourceLibrary library{.folder = kKernelDir.value(),
                        .embedded = {
#include "EmbeddedKernels.inc"
                        }};
  if (!library.folder.empty() && !std::filesystem::is_directory(library.folder))
    refuse("{}: '{}' is not a folder", kKernelDir.name, library.folder.string());
  return library;
}

} // namespace kiln
