// From the arguments of a call of attention to the structs of <kiln/attention.h>.
#pragma once

#include "python/Call.h"
#include "runtime/Attention/Option.h"

namespace kiln {

/// It points into itself, and to what `given` holds.
class Request {
public:
  explicit Request(const nb::dict &given, Screen screen = Screen::None);
  Request(const Request &) = delete;
  Request &operator=(const Request &) = delete;

  Call call;
  kiln_plan_options options;
  kiln_plan_arguments arguments{.struct_size = sizeof arguments};
  kiln_backward_options backwardOptions{sizeof backwardOptions, &options};
  kiln_backward_arguments backwardArguments{sizeof backwardArguments, &arguments};

private:
  void read(const Argument &argument);
  /// An option that is a tuple has a row for each of its parts, from `first` on.
  void readParts(size_t first, const Argument &argument);
  void readOption(const attention::Option &option, const Argument &argument);

  attention::Values values{};
  kiln_window window;
  kiln_narrowed narrowed{.struct_size = sizeof narrowed};
  std::vector<kiln_capture> captures;
};

} // namespace kiln
