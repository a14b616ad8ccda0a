#pragma once

#include <stdexcept>

#include <fmt/core.h>

namespace kiln::simulator {

/// Something that hardware would refuse or leave undefined, or that the simulator has no model for.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Arguments>
[[noreturn]] void fault(fmt::format_string<Arguments...> format, Arguments &&...arguments) {
  throw Fault(fmt::format(format, std::forward<Arguments>(arguments)...));
}

} // namespace kiln::simulator
