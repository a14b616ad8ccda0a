#include "runtime/Images/Process.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <system_error>
#include <thread>

#include <fmt/format.h>

#include "runtime/Support/MemoryFile.h"

namespace kiln {
namespace {

constexpr size_t kOutputLimit = size_t{256} << 20;

/// The child's stdin, stdout and stderr. Unlike pipes, files cannot fill up or raise SIGPIPE.
using Streams = std::array<MemoryFile, 3>;

pid_t spawn(std::vector<std::string> &command, const Streams &streams) {
  std::vector<char *> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string &word : command)
    arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, streams[stream].descriptor(), stream);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw std::system_error(error, std::generic_category(), "cannot start " + command[0]);
  return child;
}

} // namespace

ProcessResult runProcess(std::vector<std::string> command, std::string_view input,
                         std::chrono::duration<double> timeLimit) {
  const Streams streams{MemoryFile(input), MemoryFile(), MemoryFile()};
  const MemoryFile &output = streams[STDOUT_FILENO];
  const MemoryFile &errors = streams[STDERR_FILENO];
  const auto deadline = std::chrono::steady_clock::now() + timeLimit;
  const pid_t child = spawn(command, streams);

  // Polled, since the host's signals are not ours to use.
  int status = 0;
  pid_t reaped = 0;
  std::string stoppedFor;
  while ((reaped = waitpid(child, &status, WNOHANG)) == 0) {
    if (std::chrono::steady_clock::now() > deadline)
      stoppedFor = fmt::format("running longer than {:g} s", timeLimit.count());
    else if (output.size() + errors.size() > kOutputLimit)
      stoppedFor = fmt::format("writing more than {} MiB", kOutputLimit >> 20);
    if (!stoppedFor.empty())
      kill(child, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (!stoppedFor.empty())
    return {.exitCode = -SIGKILL, .ending = "was stopped for " + stoppedFor};

  ProcessResult result{.output = output.content(), .errors = errors.content(), .ending = "ended"};
  if (reaped == child && WIFEXITED(status)) {
    result.exitCode = WEXITSTATUS(status);
    result.ending = fmt::format("exited with status {}", WEXITSTATUS(status));
  } else if (reaped == child) {
    result.exitCode = -WTERMSIG(status);
    result.ending =
        fmt::format("was killed by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  }
  return result;
}

} // namespace kiln
