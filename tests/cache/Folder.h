#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "cache/Files.h"

namespace kiln::test {

namespace fs = std::filesystem;

/// A temporary folder, with a space in its name.
class Folder {
public:
  Folder() {
    std::string pattern = fs::temp_directory_path() / "kiln test XXXXXX";
    path = mkdtemp(pattern.data());
  }
  Folder(const Folder &) = delete;
  Folder &operator=(const Folder &) = delete;
  ~Folder() { fs::remove_all(path); }

  fs::path operator/(const fs::path &name) const { return path / name; }

  fs::path write(const fs::path &name, std::string_view content) const {
    fs::create_directories((path / name).parent_path());
    writeFile(path / name, content);
    return path / name;
  }

  fs::path writeScript(const fs::path &name, const std::string &commands) const {
    fs::permissions(write(name, "#!/bin/sh\n" + commands + '\n'), fs::perms::owner_all);
    return path / name;
  }

private:
  fs::path path;
};

} // namespace kiln::test
