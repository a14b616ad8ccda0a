// Making plans for Python's calls.
#pragma once

#include <cstring>

#include "python/Call.h"
#include "runtime/Support/Recent.h"

namespace kiln {

/// Pairs of an option's name in C, and what a caller from Python knows it as.
using Spelling = std::initializer_list<std::pair<std::string_view, std::string_view>>;

/// Gets Python ready for the compiler, and returns whether a CUDA graph is being captured.
inline nb::handle beforeCompiling;

/// Counts the times that the plans which `remembered` keeps were outdated.
inline uint64_t forgettings = 0;
/// Counts only the times that tuning did so. Nothing else makes a loaded file be read again.
inline uint64_t trials = 0;

/// Raises what an earlier run has found on the device.
inline void checkEarlierCalls(kiln_device device) {
  if (device.type != KILN_DEVICE_CPU && kiln_device_check(device) != KILN_OK)
    refuse("{}, in an earlier call on this device; this one has not run", kiln_last_error());
}

/// Calls `plan`, which will usually find its kernels in memory. A capture takes only those, so that
/// it never waits for the compiler.
auto planning(auto plan, Spelling spelling = {}) try {
  struct Frozen {
    ~Frozen() { kiln_freeze_planning(before); }
    bool before = kiln_freeze_planning(true);
  };
  try {
    const Frozen frozen;
    return plan();
  } catch (const ColdError &) {
    if (nb::cast<bool>(beforeCompiling()))
      throw ColdError("this call's kernel is not loaded yet, and a CUDA graph is being captured; "
                      "make the same call once before the capture");
  }
  const nb::gil_scoped_release release;
  return plan();
} catch (const std::invalid_argument &error) {
  const std::string_view message = error.what();
  const std::string_view word = message.substr(0, message.find_first_of(": "));
  for (const auto &[inC, inPython] : spelling)
    if (word == inC)
      refuse("{}{}", inPython, message.substr(word.size()));
  throw;
}

/// For `remembered`, which also reads a struct's padding.
template <typename Options>
void clear(Options &options) {
  std::memset(&options, 0, sizeof options);
  options.struct_size = sizeof options;
}

/// The plan that `make` has lately made for the same bytes of `keys`, or else a new one.
template <typename Plan>
std::shared_ptr<Plan> remembered(auto make, Spelling spelling, const auto &...keys) {
  using Bytes = std::array<unsigned char, (sizeof forgettings + ... + sizeof keys)>;
  static auto *plans = new Recent<std::shared_ptr<Plan>, Bytes, 256>; // The GIL guards them.
  Bytes bytes;
  unsigned char *end = bytes.data();
  const auto add = [&](const auto &key) {
    end = std::copy_n(reinterpret_cast<const unsigned char *>(&key), sizeof key, end);
  };
  add(forgettings), (add(keys), ...);
  const std::shared_ptr slot = (*plans)[bytes];
  if (!*slot)
    *slot = planning(make, spelling);
  return *slot;
}

/// The same, for a plan that is made from its options alone.
template <typename Plan, typename Options>
std::shared_ptr<Plan> rememberedPlan(kiln_status (*make)(const Options *, Plan **),
                                     void (*destroy)(Plan *), const Options &options,
                                     Spelling spelling = {}) {
  return remembered<Plan>([&] { return create(destroy, make, &options); }, spelling, options);
}

} // namespace kiln
