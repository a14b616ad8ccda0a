// Lets one process compile an entry while others that want it wait.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace kiln {

/// It only saves work, so it never fails: where the folder cannot be locked, or the holder is
/// stuck, the caller goes on without. The system frees the lock of a process that dies.
class CompileLock {
public:
  CompileLock(const std::filesystem::path &cache, const std::string &entryName,
              std::chrono::duration<double> patience = std::chrono::seconds(30));
  CompileLock(const CompileLock &) = delete;
  CompileLock &operator=(const CompileLock &) = delete;
  ~CompileLock();

private:
  int file;
};

} // namespace kiln
