// Reads a kernel's schedule table, whose format is in docs/schedules.md.
#pragma once

#include <span>

#include "cache/Sources.h"

namespace kiln {

class ScheduleTable {
public:
  /// Throws `SourceError` for a mistake in any row.
  ScheduleTable(const SourceFile &file, std::span<const std::string_view> targets);

  /// The first row that suits, with what its groups hand down, or null.
  nlohmann::json rowFor(const Variant &variant) const;

  const TableNames &names() const { return named; }

private:
  void checkRows(const nlohmann::json &group, bool isNested);
  void checkRow(const nlohmann::json &row, bool isNested);
  void checkTarget(const std::string &target) const;

  std::span<const std::string_view> targets;
  nlohmann::json rows;
  TableNames named;
};

/// Throws `SourceError` if the table speaks of a constant that no kernel of the image takes.
void checkTableNames(const TableNames &table, const Image &image);

} // namespace kiln
