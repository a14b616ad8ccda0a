// What tuning puts in place of a schedule table's row, and the folder in which that is saved.
#pragma once

#include <filesystem>
#include <optional>

#include "cache/Image.h"

namespace kiln::tuning {

struct Choice {
  nlohmann::json constants = nlohmann::json::object();
  nlohmann::json schedule = nlohmann::json::object();

  /// What the table chose for an image that was compiled with no choice.
  static Choice of(const Image &image) { return {image.row.constants, image.row.schedule}; }
  Request appliedTo(Request request) const;

  bool operator==(const Choice &) const = default;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Choice, constants, schedule)

/// KILN_TUNING_DIR, or "kiln/tuning" in the XDG config home. Empty if the user has no home.
std::filesystem::path tuningFolder();

/// A file for each choice, named after the request that the table alone would make. So a choice
/// applies only to the very sources, constants and target that it was checked with.
class Choices {
public:
  explicit Choices(std::filesystem::path folder) : folder(std::move(folder)) {}
  static Choices ofBundle(const std::filesystem::path &bundle) {
    return Choices(bundle / "tuning");
  }

  std::optional<Choice> find(const Request &request) const;
  /// Returns the file. Saving no choice, which stands for the table's, removes it and returns
  /// nothing.
  std::filesystem::path save(const Request &request, const std::optional<Choice> &choice) const;
  std::filesystem::path pathOf(const Request &request) const;

private:
  std::filesystem::path folder;
};

} // namespace kiln::tuning
