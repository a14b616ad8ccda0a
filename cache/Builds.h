// What makes a request's code differ from one installation to the next.
#pragma once

#include <filesystem>
#include <string>

namespace kiln {

/// Each is named by its content, so the same bytes at another path or date are the same build.
struct Builds {
  std::string compiler;  ///< Empty if there is none. Then only an entry on disk can serve.
  std::string assembler; ///< Empty if none runs, or if the driver assembles while it loads.
  std::string processor; ///< Empty unless the code is for the host.
};

/// The ELF build id of a program or library, which takes two small reads; or, if it has none, a
/// hash of the whole file.
std::string identifyBuild(const std::filesystem::path &file);

/// The host's model and a hash of its features.
std::string identifyProcessor();

} // namespace kiln
