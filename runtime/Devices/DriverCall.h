#pragma once

#include <dlfcn.h>

namespace kiln {

/// A function of a library that is loaded at run time. `Check` is given each result.
template <auto Check, typename Signature>
struct DriverCall;

template <auto Check, typename... Parameters>
struct DriverCall<Check, int(Parameters...)> {
  void operator()(Parameters... arguments) const { Check(unchecked(arguments...), symbol); }

  /// False if the library lacks it.
  bool resolve(void *library) {
    unchecked = reinterpret_cast<decltype(unchecked)>(dlsym(library, symbol));
    return unchecked != nullptr;
  }

  const char *symbol;
  int (*unchecked)(Parameters...) = nullptr;
};

/// Lets this thread load and allocate without spoiling a graph that is being captured.
class BesideCapture {
public:
  BesideCapture(const auto &exchangeMode, int relaxed)
      : exchange(exchangeMode.unchecked), mode(relaxed) {
    exchangeMode(&mode);
  }
  BesideCapture(const BesideCapture &) = delete;
  BesideCapture &operator=(const BesideCapture &) = delete;
  ~BesideCapture() { exchange(&mode); }

private:
  int (*exchange)(int *);
  int mode;
};

} // namespace kiln
