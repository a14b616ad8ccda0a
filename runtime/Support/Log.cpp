#include "runtime/Support/Log.h"

#include <pthread.h>

#include <cstdio>
#include <mutex>

#include "runtime/Support/Error.h"
#include "runtime/Support/Settings.h"

namespace kiln {
namespace {

void writeToStderr(kiln_log_level level, const char *message, void *) {
  const char *label = level == KILN_LOG_WARNING ? "warning: " : "";
  std::fputs(fmt::format("kiln: {}{}\n", label, message).c_str(), stderr);
}

std::mutex loggerMutex;
std::pair<kiln_logger *, void *> chosenLogger{writeToStderr, nullptr};

/// The child of a fork keeps the logger, so it must find its lock free.
[[maybe_unused]] const int kLoggerForkHandlers = pthread_atfork(
    [] { loggerMutex.lock(); }, [] { loggerMutex.unlock(); }, [] { loggerMutex.unlock(); });

LogLevel chosenLevel() {
  const std::string name = kLog.value();
  if (name.empty() || name == "warning")
    return LogLevel::Warning;
  if (name == "info")
    return LogLevel::Info;
  if (name == "off")
    return LogLevel::Off;
  refuse("{}: expected off, warning or info, got '{}'", kLog.name, name);
}

} // namespace

void log(LogLevel level, const std::string &message) {
  if (level > chosenLevel())
    return;
  const std::scoped_lock lock(loggerMutex);
  chosenLogger.first(static_cast<kiln_log_level>(level), message.c_str(), chosenLogger.second);
}

void setLogger(kiln_logger *logger, void *user) {
  const std::scoped_lock lock(loggerMutex);
  chosenLogger = {logger ? logger : writeToStderr, user};
}

} // namespace kiln
