// From a .tile file to a Request: gathers its imports and its schedule table.
#pragma once

#include <filesystem>
#include <optional>
#include <stdexcept>

#include "cache/Image.h"

namespace kiln {

/// A mistake in the files that a request is made from.
struct SourceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// What an installation knows. A file that is not beside the one that needs it is looked for here.
struct SourceLibrary {
  std::filesystem::path folder;                     ///< First here or below, unless it is empty.
  std::map<std::string, std::string_view> embedded; ///< Then here, by file name.
};

/// What the caller decides about a compile. The schedule table supplies the rest.
struct Variant {
  std::string target;
  nlohmann::json constants = nlohmann::json::object();
  std::optional<nlohmann::json> schedule;     ///< Replaces the table's.
  std::map<std::string, std::string> sources; ///< Texts that stand in for the modules so named.
};

/// Throws `SourceError`, or `FileError` for a file that cannot be read. An import that is
/// found nowhere is left out, for the compiler to report at its line.
Request requestForFile(const std::filesystem::path &file, const Variant &variant,
                       const SourceLibrary &library);

/// The same for a module of the library itself, such as "attention_forward".
Request requestForModule(const std::string &module, const Variant &variant,
                         const SourceLibrary &library);

} // namespace kiln
