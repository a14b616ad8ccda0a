// Inside the library a failure is an exception. Api/Boundary.h turns it into a status and a
// message.
#pragma once

#include <stdexcept>

#include <fmt/format.h>
#include <kiln/kiln.h>

namespace kiln {

struct Failure : std::runtime_error {
  Failure(kiln_status status, const std::string &message)
      : std::runtime_error(message), status(status) {}

  kiln_status status;
};

template <typename... Args>
[[noreturn]] void fail(kiln_status status, fmt::format_string<Args...> format, Args &&...args) {
  throw Failure(status, fmt::format(format, std::forward<Args>(args)...));
}

/// Fails because of something that the caller passed.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args &&...args) {
  fail(KILN_ERROR_ARGUMENT, format, std::forward<Args>(args)...);
}

} // namespace kiln
