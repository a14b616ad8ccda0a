#include "cache/ScheduleTable.h"

#include <algorithm>

#include "cache/Files.h"

namespace kiln {
namespace {

using Json = nlohmann::json;

void checkCondition(const std::string &name, const Json &condition) {
  if (!condition.is_object())
    return;
  if (condition.size() != 1 || !(condition.value("at_most", Json()).is_number() ||
                                 condition.value("only", Json()).is_array()))
    throw std::runtime_error("the condition on \"" + name +
                             R"(" must be a value, {"at_most": number} or {"only": [values]})");
}

bool namesTargets(const Json &target) {
  return target.is_string() ||
         (target.is_array() && std::ranges::all_of(target, std::mem_fn(&Json::is_string)));
}

std::string listOf(const auto &names) {
  std::string list;
  for (const std::string_view name : names)
    list.append(list.empty() ? "" : ", ").append(name);
  return list.empty() ? "none" : list;
}

bool meets(const Json &constant, const Json &condition) {
  if (condition.contains("at_most"))
    return constant.is_number() && constant <= condition["at_most"];
  if (!condition.contains("only"))
    return constant == condition;
  const Json &allowed = condition["only"];
  const auto isAllowed = [&](const Json &item) {
    return std::find(allowed.begin(), allowed.end(), item) != allowed.end();
  };
  return constant.is_array() ? std::all_of(constant.begin(), constant.end(), isAllowed)
                             : isAllowed(constant);
}

bool suits(const Json &row, const Variant &variant) {
  const Json when = row.value("when", Json::object());
  for (const auto &condition : when.items())
    if (variant.constants.contains(condition.key()) &&
        !meets(variant.constants[condition.key()], condition.value()))
      return false;
  const Json targets = row.value("target", Json(variant.target));
  return std::ranges::count(targets, Json(variant.target)) > 0; // A string is its own one item.
}

Json chooseRow(const Json &rows, const Variant &variant) {
  for (const Json &row : rows) {
    if (!suits(row, variant))
      continue;
    if (!row.contains("rows"))
      return row;
    const Json chosen = chooseRow(row["rows"], variant);
    if (chosen.is_null())
      continue;
    Json joined;
    for (const char *part : {"constants", "schedule"}) {
      joined[part] = row.value(part, Json::object());
      joined[part].update(chosen.value(part, Json::object()));
    }
    return joined;
  }
  return {};
}

} // namespace

ScheduleTable::ScheduleTable(const SourceFile &file, std::span<const std::string_view> targets)
    : targets(targets), named{.path = file.path} {
  try {
    rows = fromText(file.text);
    checkRows(rows, false);
  } catch (const std::exception &error) {
    throw SourceError(file.path + ": " + error.what());
  }
}

Json ScheduleTable::rowFor(const Variant &variant) const { return chooseRow(rows, variant); }

void ScheduleTable::checkRows(const Json &group, bool isNested) {
  if (!group.is_array())
    throw std::runtime_error("a schedule table, like a group's \"rows\", must be a list of rows");
  for (const Json &row : group)
    checkRow(row, isNested);
}

void ScheduleTable::checkRow(const Json &row, bool isNested) {
  if (!row.is_object() || (row.contains("target") ? !namesTargets(row["target"]) : !isNested))
    throw std::runtime_error("each row must be an object that names a \"target\"");
  for (const auto &field : row.items()) {
    const std::string &name = field.key();
    if (name == "target" || name == "rows")
      continue;
    if (name != "when" && name != "constants" && name != "schedule")
      throw std::runtime_error("a row has the unknown field \"" + name + '"');
    if (!field.value().is_object())
      throw std::runtime_error("a row's \"" + name + "\" must be an object");
  }
  for (const Json &target : row.value("target", Json::array()))
    checkTarget(target);
  const Json when = row.value("when", Json::object()), set = row.value("constants", Json::object());
  for (const auto &condition : when.items()) {
    checkCondition(condition.key(), condition.value());
    named.constants.insert(condition.key());
  }
  for (const auto &constant : set.items())
    named.constants.insert(constant.key());
  if (row.contains("rows"))
    checkRows(row["rows"], true);
}

void ScheduleTable::checkTarget(const std::string &target) const {
  if (std::ranges::count(targets, target) == 0)
    throw std::runtime_error("a row has the unknown target \"" + target + "\"; the targets are " +
                             listOf(targets));
}

void checkTableNames(const TableNames &table, const Image &image) {
  for (const std::string &name : table.constants) {
    if (image.constants.contains(name))
      continue;
    std::vector<std::string> taken;
    for (const auto &constant : image.constants.items())
      taken.push_back(constant.key());
    throw SourceError(table.path + ": a row has the unknown constant \"" + name +
                      "\"; the file's kernels take " + listOf(taken));
  }
}

} // namespace kiln
