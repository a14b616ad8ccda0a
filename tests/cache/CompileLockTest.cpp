#include "cache/CompileLock.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include <gtest/gtest.h>

#include "tests/cache/Folder.h"

namespace kiln::test {
namespace {

using namespace std::chrono_literals;

struct Locking : testing::Test {
  /// The default is far longer than a busy machine stalls.
  bool waitsFor(const std::string &name, std::chrono::milliseconds patience = 20s) const {
    const auto start = std::chrono::steady_clock::now();
    const CompileLock lock(cache, name, patience);
    return std::chrono::steady_clock::now() - start >= patience;
  }

  Folder folder;
  fs::path cache = folder / "";
};

TEST_F(Locking, AStuckHolderIsWaitedForOnlySoLongAndADeadOneNotAtAll) {
  const pid_t holder = fork();
  if (holder == 0) {
    const CompileLock lock(cache, "one");
    raise(SIGSTOP);
  }
  waitpid(holder, nullptr, WUNTRACED);
  EXPECT_TRUE(waitsFor("one", 500ms));
  EXPECT_FALSE(waitsFor("another"));
  kill(holder, SIGKILL);
  waitpid(holder, nullptr, 0);
  EXPECT_FALSE(waitsFor("one"));
}

TEST_F(Locking, TheChildOfAForkDoesNotKeepIt) {
  std::optional<CompileLock> lock(std::in_place, cache, "one");
  const pid_t child = fork();
  if (child == 0)
    pause();
  lock.reset();
  EXPECT_FALSE(waitsFor("one"));
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
}

TEST_F(Locking, AFolderThatCannotBeLockedHoldsNobodyUp) {
  cache /= "absent";
  const CompileLock lock(cache, "one");
  EXPECT_FALSE(waitsFor("one"));
}

} // namespace
} // namespace kiln::test
