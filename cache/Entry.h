// One entry of the cache, and the format of its manifest.
#pragma once

#include <array>
#include <functional>
#include <optional>

#include "cache/Image.h"
#include "cache/Key.h"

namespace kiln {

constexpr const char *kManifest = "manifest.json";

/// All that Kiln ever writes into an entry's folder.
constexpr std::array<std::string_view, 8> kEntryFiles{
    kManifest,      "kernel.ttir",   "kernel.llir",  "kernel.ptx",
    "kernel.cubin", "kernel.amdgcn", "kernel.hsaco", "kernel.so"};

/// An image, with its name and manifest in the cache. Immutable once built.
struct Entry {
  std::string name;
  std::string manifest;
  Image image;
  /// In microseconds since 1970, or zero if the manifest does not say. Unlike the dates of its
  /// files, this survives a copy.
  int64_t compiledAt = 0;
};

Entry makeEntry(const Key &key, Image image, const nlohmann::json &variant = nullptr);

/// `contentOf` is given the names of files with no folder in them, and may throw. Nothing results
/// unless every byte agrees with the manifest.
std::optional<Entry> readEntry(const std::string &name,
                               const std::function<std::string(const std::string &)> &contentOf);

} // namespace kiln
