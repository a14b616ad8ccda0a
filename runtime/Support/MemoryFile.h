#pragma once

#include <string>
#include <string_view>

namespace kiln {

/// A file with no name, on no disk.
class MemoryFile {
public:
  explicit MemoryFile(std::string_view content = {});
  MemoryFile(const MemoryFile &) = delete;
  MemoryFile &operator=(const MemoryFile &) = delete;
  ~MemoryFile();

  int descriptor() const { return file; }
  size_t size() const;
  std::string content() const;

private:
  int file;
};

} // namespace kiln
