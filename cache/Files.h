// Whole files as strings.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

namespace kiln {

/// What both functions throw. It names the file.
struct FileError : std::system_error {
  using std::system_error::system_error;
};

/// Stops soon after it has `enough` bytes.
std::string readFile(const std::filesystem::path &path, size_t enough = std::string::npos);
void writeFile(const std::filesystem::path &path, std::string_view content);

/// By rename, so that a reader sees the old content or the new. Throws `std::system_error`.
void replaceFile(const std::filesystem::path &path, std::string_view content);

} // namespace kiln
