// Words at the start of a workspace that one memset zeroes for several launches in a row. With no
// memset between them, each kernel can start while the one before it ends.
#pragma once

#include "runtime/Devices/Launcher.h"

namespace kiln::attention {

class Counters {
public:
  static constexpr size_t bytesFor(size_t count) { return count * kSpacing; }

  Counters(size_t count, const kiln_launch_options &options)
      : first(static_cast<char *>(checkedWorkspace(options, bytesFor(count)))), count(count),
        options(options) {}

  void *at(size_t index) const { return first + bytesFor(index); }

  /// On the device of `any`.
  void zero(const Launcher &any) const {
    any.zero(first, bytesFor(count) / sizeof(int32_t), options);
  }

  /// The launch draws its tickets from the counter at `index`, which no other may use.
  void launch(size_t index, const Launcher &launcher, ArgumentBlock &block) const {
    kiln_launch_options own = options;
    own.workspace = at(index);
    own.workspace_bytes = kSpacing;
    launcher.launch(block, own, TicketCounter::Zeroed);
  }

private:
  static constexpr size_t kSpacing = 16; ///< Each is aligned as a workspace is.

  char *first;
  size_t count;
  kiln_launch_options options;
};

} // namespace kiln::attention
