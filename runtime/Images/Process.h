// Runs a child process that is not trusted to behave.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace kiln {

struct ProcessResult {
  std::string output;
  std::string errors;
  /// Minus the signal if it was killed. None if the host reaps children itself.
  std::optional<int> exitCode;
  std::string ending; ///< In words, such as "exited with status 3".
};

/// Feeds `input` to `command`, and kills it if it outlasts `timeLimit` or floods its output. Throws
/// `std::system_error` if it cannot be started.
ProcessResult runProcess(std::vector<std::string> command, std::string_view input,
                         std::chrono::duration<double> timeLimit);

} // namespace kiln
