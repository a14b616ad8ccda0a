#include "compiler/Frontend/ScheduleTable.h"

#include "cache/Sources.h"
#include "compiler/Schedule.h"
#include "compiler/Target.h"

using namespace mlir;
using nlohmann::json;

namespace kiln::frontend {
namespace {

/// Checks every row, whichever is taken.
class TableChecker {
public:
  TableChecker(StringRef path, ArrayRef<StringRef> constants) : path(path), constants(constants) {}

  void checkRows(const json &rows, bool isNested) const {
    if (!rows.is_array())
      refuse("a schedule table, like a group's \"rows\", must be a list of rows");
    for (const json &row : rows)
      checkRow(row, isNested);
  }

private:
  void checkRow(const json &row, bool isNested) const {
    if (!row.is_object() || (!isNested && !row.contains("target")))
      refuse("each row must be an object that names a \"target\"");
    for (const auto &[field, value] : row.items()) {
      checkName("field", field, {"target", "when", "why", "constants", "schedule", "rows"},
                "the fields are");
      if (field == "target")
        checkTargets(value);
      else if (field == "rows")
        checkRows(value, /*isNested=*/true);
      else if (field != "why")
        checkSettings(field, value);
      else if (!value.is_string())
        refuse("a row's \"why\" must be a string");
    }
  }

  void checkTargets(const json &targets) const {
    auto known =
        llvm::map_to_vector(Target::all(), [](const Target &t) { return StringRef(t.name); });
    for (const json &target : targets.is_array() ? targets : json::array({targets})) {
      if (!target.is_string())
        refuse("a row's \"target\" must be a name or a list of names");
      checkName("target", target.get<std::string>(), known, "the targets are");
    }
  }

  void checkSettings(StringRef field, const json &settings) const {
    if (!settings.is_object())
      refuse("a row's \"" + field + "\" must be an object");
    for (const auto &[name, value] : settings.items()) {
      if (field == "schedule")
        checkName("schedule key", name, scheduleKeys(), "the keys are");
      else
        checkName("constant", name, constants, "the file's kernels take");
      if (field == "when" && value.is_object() && !isBoundOrSet(value))
        refuse("the condition on \"" + name +
               R"(" must be a value, {"at_most": number} or {"only": [values]})");
    }
  }

  static bool isBoundOrSet(const json &condition) {
    return condition.size() == 1 && (condition.value("at_most", json()).is_number() ||
                                     condition.value("only", json()).is_array());
  }

  void checkName(StringRef kind, StringRef name, ArrayRef<StringRef> known, StringRef hint) const {
    if (!llvm::is_contained(known, name))
      refuse("a row has the unknown " + kind + " \"" + name + "\"; " + hint + " " +
             (known.empty() ? "none" : llvm::join(known, ", ")));
  }

  [[noreturn]] void refuse(const Twine &message) const {
    throw SourceError((path + ": " + message).str());
  }

  StringRef path;
  ArrayRef<StringRef> constants;
};

class RowChooser {
public:
  RowChooser(const std::string &target, Constants &constants)
      : target(target), constants(constants), values(constants.bindWhatIsKnown()) {}

  std::optional<Row> choose(const json &rows) const {
    for (const json &row : rows) {
      if (!suits(row))
        continue;
      std::optional<Row> inner = row.contains("rows") ? choose(row["rows"]) : Row();
      if (!inner)
        continue;
      Row joined{row.value("constants", json::object()), row.value("schedule", json::object())};
      joined.constants.update(inner->constants);
      joined.schedule.update(inner->schedule);
      return joined;
    }
    return std::nullopt;
  }

private:
  bool suits(const json &row) const {
    const json targets = row.value("target", json(target));
    if (std::ranges::count(targets, json(target)) == 0) // A string is its own one item.
      return false;
    const json when = row.value("when", json::object());
    return llvm::all_of(when.items(), [&](const auto &condition) {
      auto value = values.find(condition.key());
      return value == values.end() || meets(value->first, value->second, condition.value());
    });
  }

  bool meets(StringRef name, const Object &value, const json &condition) const {
    if (condition.contains("at_most")) {
      auto bound = condition["at_most"].get<double>();
      return (value.is<int64_t>() && static_cast<double>(value.get<int64_t>()) <= bound) ||
             (value.is<double>() && value.get<double>() <= bound);
    }
    if (!condition.contains("only"))
      return constants.spells(name, condition, value);
    return llvm::all_of(value.is<Tuple>() ? value.parts() : value, [&](const Object &item) {
      return llvm::any_of(condition["only"],
                          [&](const json &text) { return constants.spells(name, text, item); });
    });
  }

  const std::string &target;
  const Constants &constants;
  Variables values;
};

} // namespace

Row chooseRow(const Request &request, Constants constants) {
  if (!request.table)
    return {};
  const json &rows = request.table->rows;
  TableChecker(request.table->path, constants.names()).checkRows(rows, /*isNested=*/false);
  Row row = RowChooser(request.target, constants).choose(rows).value_or(Row());
  for (const auto &given : request.constants.items())
    row.constants.erase(given.key());
  return row;
}

} // namespace kiln::frontend
