#pragma once

#include <gmock/gmock.h>
#include <kiln/kiln.hpp>

#include "tests/cache/Folder.h"

namespace kiln::test {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

constexpr kiln_device kGpu{KILN_DEVICE_CUDA, 1};

constexpr kiln_device kCpu{KILN_DEVICE_CPU, 0};

/// Matches a callable that fails with this status and such a message.
inline auto fails(kiln_status status, const testing::Matcher<std::string> &message) {
  return testing::Throws<Error>(
      AllOf(testing::Property(&Error::status, status), testing::Property(&Error::what, message)));
}

inline auto refuses(const std::string &start) {
  return fails(KILN_ERROR_ARGUMENT, StartsWith(start));
}

/// Expects `action` to be refused while `field` holds `value`.
void expectRefusal(auto action, auto &field, auto value, const char *message) {
  const auto intact = std::exchange(field, value);
  EXPECT_THAT(action, refuses(message));
  field = intact;
}

/// An empty cache and default settings. A test's folder is in what it compiles, so that it finds
/// nothing in memory either when many tests share a process.
class Fixture : public testing::Test {
protected:
  Fixture() {
    for (const char *setting : {"KILN_BUNDLE", "KILN_CACHE_MAX_SIZE", "KILN_KERNEL_DIR",
                                "KILN_TARGET", "KILN_LOG", "KILN_COMPILER"})
      set(setting, "");
    set("KILN_NVRTC", "none");
    set("KILN_CACHE_DIR", cache);
    set("KILN_TUNING_DIR", folder / "tuning");
  }

  static void set(const char *setting, const std::string &value) {
    check(kiln_configure(setting, value.c_str()));
  }

  fs::path writeSource(const std::string &name, const std::string &text) const {
    return folder.write(name, "# " + cache.string() + '\n' + text);
  }

  /// Has shell commands stand in for kilnc.
  void useCompiler(const std::string &commands) const {
    set("KILN_COMPILER", folder.writeScript("kilnc", commands));
  }

  /// Has kilnc answer every request with these bytes.
  void useAnswer(const std::string &bytes, const std::string &before = "") const {
    useCompiler(before + "\ncat '" + folder.write("answer", bytes).string() + "'");
  }

  Folder folder;
  fs::path cache = folder / "cache";
};

} // namespace kiln::test
