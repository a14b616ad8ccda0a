#include "cache/Builds.h"

#include <elf.h>

#include <array>
#include <fstream>
#include <optional>
#include <span>
#include <string_view>

#include <fmt/format.h>

#include "cache/Files.h"
#include "cache/Key.h"

namespace kiln {
namespace {

template <typename T>
bool readAt(std::istream &file, uint64_t offset, T &value) {
  return file.seekg(static_cast<std::streamoff>(offset))
      .read(reinterpret_cast<char *>(&value), sizeof value)
      .good();
}

std::optional<std::string> findBuildNote(std::istream &file, const Elf64_Phdr &segment) {
  struct {
    Elf64_Nhdr header;
    std::array<char, 4> owner;
    std::array<unsigned char, 64> id;
  } note{};
  const auto padded = [](uint64_t bytes) { return (bytes + 3) / 4 * 4; };

  for (uint64_t at = 0; at < segment.p_filesz && readAt(file, segment.p_offset + at, note);
       at += sizeof note.header + padded(note.header.n_namesz) + padded(note.header.n_descsz)) {
    if (note.header.n_type == NT_GNU_BUILD_ID && note.owner == std::to_array(ELF_NOTE_GNU) &&
        note.header.n_descsz <= note.id.size())
      return fmt::format("{:02x}", fmt::join(std::span(note.id).first(note.header.n_descsz), ""));
  }
  return std::nullopt;
}

std::optional<std::string> findBuildId(std::istream &file) {
  Elf64_Ehdr header{};
  if (!readAt(file, 0, header) ||
      std::string_view(reinterpret_cast<char *>(header.e_ident), SELFMAG) != ELFMAG)
    return std::nullopt;

  for (uint64_t index = 0; index < header.e_phnum; ++index) {
    Elf64_Phdr segment{};
    if (readAt(file, header.e_phoff + index * sizeof segment, segment) && segment.p_type == PT_NOTE)
      if (auto id = findBuildNote(file, segment))
        return id;
  }
  return std::nullopt;
}

} // namespace

std::string identifyBuild(const std::filesystem::path &file) {
  std::ifstream stream(file, std::ios::binary);
  if (auto id = findBuildId(stream))
    return *id;
  return hash(readFile(file));
}

std::string identifyProcessor() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  std::string model, features;
  // A blank line ends the first processor's lines of "field : value".
  for (std::string line; std::getline(cpuinfo, line) && !line.empty();) {
    if (line.starts_with("model name"))
      model = line.substr(line.find(": ") + 2);
    else if (line.starts_with("flags"))
      features = line;
  }
  return fmt::format("{} (features {:.16})", model, hash(features));
}

} // namespace kiln
