#pragma once

#include <string>

#include <kiln/kiln.h>

namespace kiln {

enum class LogLevel : uint8_t { Off, Warning = KILN_LOG_WARNING, Info = KILN_LOG_INFO };

/// Gives one line to the logger, if KILN_LOG asks for that level.
void log(LogLevel level, const std::string &message);

/// Null stands for stderr.
void setLogger(kiln_logger *logger, void *user);

} // namespace kiln
