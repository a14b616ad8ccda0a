#include "runtime/Support/Settings.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>

#include "runtime/Support/Error.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

std::mutex overridesMutex;
std::atomic<uint64_t> epoch;

/// The child of a fork keeps the overrides, so it must find their lock free.
[[maybe_unused]] const int kOverridesForkHandlers =
    pthread_atfork([] { overridesMutex.lock(); }, [] { overridesMutex.unlock(); },
                   [] { overridesMutex.unlock(); });

std::map<std::string_view, std::string> &overrides() {
  static auto *values = new std::map<std::string_view, std::string>;
  return *values;
}

} // namespace

std::string Setting::value() const {
  const std::scoped_lock lock(overridesMutex);
  const auto found = overrides().find(name);
  return found != overrides().end() ? found->second : environmentVariable(name);
}

void configure(std::string_view name, const char *value) {
  const auto *setting = std::ranges::find(kSettings, name, &Setting::name);
  if (setting == kSettings.end())
    refuse("setting: there is none named '{}'", name);

  const std::scoped_lock lock(overridesMutex);
  const auto before = overrides();
  if (value)
    overrides()[setting->name] = value;
  else
    overrides().erase(name);
  if (overrides() != before)
    unsettle();
}

uint64_t settingsEpoch() { return epoch; }

void unsettle() { ++epoch; }

fs::path folderOf(const Setting &setting, const char *variable, const char *inHome,
                  const char *name) {
  if (const fs::path chosen = setting.value(); !chosen.empty())
    return fs::absolute(chosen);
  if (const fs::path base = environmentVariable(variable); base.is_absolute())
    return base / name;
  if (const fs::path home = environmentVariable("HOME"); home.is_absolute())
    return home / inHome / name;
  return {};
}

std::string environmentVariable(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

} // namespace kiln
