#include "cache/CompileLock.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "cache/Key.h"

namespace kiln {

// Each entry has one byte of a file that stays empty, so there is nothing to clean up.
CompileLock::CompileLock(const std::filesystem::path &cache, const std::string &entryName,
                         std::chrono::duration<double> patience)
    : file(open((cache / ".locks").c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666)) {
  const struct flock byte{.l_type = F_WRLCK,
                          .l_whence = SEEK_SET,
                          .l_start = std::stol(hash(entryName).substr(0, 7), nullptr, 16),
                          .l_len = 1};
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (fcntl(file, F_OFD_SETLK, &byte) != 0 && errno == EAGAIN &&
         std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

CompileLock::~CompileLock() {
  // Closing would not free it if the host has forked meanwhile.
  const struct flock all{.l_type = F_UNLCK, .l_whence = SEEK_SET};
  fcntl(file, F_OFD_SETLK, &all);
  close(file);
}

} // namespace kiln
