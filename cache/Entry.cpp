#include "cache/Entry.h"

#include <chrono>

namespace kiln {

using Json = nlohmann::json;

constexpr int kFormat = 1;

Entry makeEntry(const Key &key, Image image, const Json &variant) {
  const int64_t compiledAt =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  Json manifest = image;
  manifest["format"] = kFormat;
  manifest["key"] = key.fields();
  manifest["variant"] = variant;
  manifest["compiled_at"] = compiledAt;
  for (const auto &[name, content] : image.files)
    manifest["files"][name] = hash(content);
  manifest["checksum"] = hash(toText(manifest));
  return {key.entryName(), toText(manifest, 2) + '\n', std::move(image), compiledAt};
}

std::optional<Entry>
readEntry(const std::string &name,
          const std::function<std::string(const std::string &)> &contentOf) try {
  Entry entry{.name = name, .manifest = contentOf(kManifest)};
  Json manifest = fromText(entry.manifest);
  const Json checksum = manifest.at("checksum");
  manifest.erase("checksum");
  if (manifest.at("format") != kFormat || checksum != hash(toText(manifest)))
    return std::nullopt;
  for (const char *field : {"request", "target", "compiler", "assembler", "processor"})
    if (!manifest.at("key").at(field).is_string())
      return std::nullopt;

  manifest.get_to(entry.image);
  entry.compiledAt = manifest.value("compiled_at", int64_t{0});
  for (const auto &[file, expected] : manifest.at("files").items()) {
    if (file.find('/') != std::string::npos ||
        expected != hash(entry.image.files[file] = contentOf(file)))
      return std::nullopt;
  }
  if (!entry.image.files.contains(entry.image.loadable))
    return std::nullopt;
  return entry;
} catch (const std::exception &) {
  return std::nullopt;
}

} // namespace kiln
