#include "cache/Files.h"

#include <array>
#include <cerrno>
#include <fstream>
#include <random>

namespace kiln {

std::string readFile(const std::filesystem::path &path, size_t enough) {
  std::ifstream stream(path, std::ios::binary);
  std::string content;
  std::array<char, 16384> chunk;
  while (content.size() < enough && stream.read(chunk.data(), chunk.size()).gcount() > 0)
    content.append(chunk.data(), stream.gcount());
  if (content.size() < enough && !stream.eof())
    throw FileError(errno, std::generic_category(), "cannot read " + path.string());
  return content;
}

void writeFile(const std::filesystem::path &path, std::string_view content) {
  std::ofstream stream(path, std::ios::binary);
  stream << content;
  stream.close();
  if (!stream)
    throw FileError(errno, std::generic_category(), "cannot write " + path.string());
}

void replaceFile(const std::filesystem::path &path, std::string_view content) {
  const std::string draft = path.string() + ".draft-" + std::to_string(std::random_device()());
  try {
    writeFile(draft, content);
    std::filesystem::rename(draft, path);
  } catch (const std::system_error &) {
    std::remove(draft.c_str());
    throw;
  }
}

} // namespace kiln
