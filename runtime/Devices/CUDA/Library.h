#pragma once

#include "cache/Entry.h"
#include "runtime/Devices/CUDA/Driver.h"

namespace kiln::cuda {

/// An entry's code, loaded apart from any context: the driver brings it into each one that launches
/// it. It stays until the process ends.
class Library {
public:
  /// Takes the entry's cubin, if `mayTakeCubin` and the driver accepts it, and otherwise its PTX.
  /// The code is ready in the current context on return.
  Library(const Entry &entry, bool mayTakeCubin);
  Library(const Library &) = delete;
  Library &operator=(const Library &) = delete;

  /// What a launch takes, in any context.
  Handle kernel(const std::string &name) const;

private:
  void load(const Image &image, const std::string &file);

  Handle library = nullptr;
  // The assembler's options last, since the driver may run it again for a later context.
  std::array<Enum, 2> options{kErrorLog, kErrorLogBytes};
  std::array<void *, 2> values{};
  std::array<char, 4096> errors{};
};

/// A library's kernel in the current context, into which this loads it.
Handle functionOf(Handle kernel);

} // namespace kiln::cuda
