// Any manifest is a miss, or an entry that can be used.
#include "cache/Fp8Report.h"

using namespace kiln;

namespace {

/// A fuzzer cannot guess hashes, and would get no further than those.
std::string withRightHashes(std::string_view text) try {
  nlohmann::json manifest = fromText(text);
  manifest.erase("checksum");
  for (nlohmann::json &expected : manifest.at("files"))
    expected = hash("");
  manifest["checksum"] = hash(toText(manifest));
  return toText(manifest);
} catch (const std::exception &) {
  return std::string(text);
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  const std::string manifest = withRightHashes({data, size});
  bool escapes = false;
  const auto entry = readEntry("fuzzed", [&](const std::string &file) {
    escapes = escapes || file.find('/') != std::string::npos;
    return file == kManifest ? manifest : "";
  });
  if (escapes)
    std::abort();
  if (entry) {
    Key({}, {"compiler"}).accepts(fromText(entry->manifest).at("key"));
    reportFp8(*entry, "");
    deserializeImage(serialize(entry->image));
  }
  return 0;
}
