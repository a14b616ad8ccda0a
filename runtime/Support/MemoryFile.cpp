#include "runtime/Support/MemoryFile.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "runtime/Support/Error.h"

namespace kiln {

MemoryFile::MemoryFile(std::string_view content) : file(memfd_create("kiln", MFD_CLOEXEC)) {
  if (file < 0 ||
      std::cmp_not_equal(pwrite(file, content.data(), content.size(), 0), content.size())) {
    const int error = errno;
    close(file);
    fail(KILN_ERROR_SYSTEM, "cannot make a file in memory: {}", std::strerror(error));
  }
}

MemoryFile::~MemoryFile() { close(file); }

size_t MemoryFile::size() const {
  struct stat status{};
  fstat(file, &status);
  return status.st_size;
}

std::string MemoryFile::content() const {
  std::string bytes(size(), '\0');
  if (pread(file, bytes.data(), bytes.size(), 0) < 0)
    fail(KILN_ERROR_SYSTEM, "cannot read a file in memory: {}", std::strerror(errno));
  return bytes;
}

} // namespace kiln
