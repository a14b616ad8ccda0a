#include "runtime/Tuning/Choice.h"

#include <utility>

#include "cache/Files.h"
#include "cache/Key.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/Settings.h"

namespace kiln::tuning {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr int kFormat = 1;

Request Choice::appliedTo(Request request) const {
  const Json given = std::exchange(request.constants, constants);
  request.constants.update(given);
  request.schedule.emplace(schedule);
  return request;
}

fs::path tuningFolder() {
  return folderOf(kTuningDir, "XDG_CONFIG_HOME", ".config", "kiln/tuning");
}

fs::path Choices::pathOf(const Request &request) const {
  return folder / (Key(request, {}).requestName() + ".json");
}

std::optional<Choice> Choices::find(const Request &request) const {
  const fs::path path = pathOf(request);
  if (std::error_code absent; folder.empty() || !fs::is_regular_file(path, absent))
    return std::nullopt;
  try {
    const Json saved = fromText(readFile(path));
    if (saved.at("format") != kFormat)
      refuse("its format is {}, and Kiln {} reads {}", toText(saved["format"]), kiln_version(),
             kFormat);
    Choice choice = saved;
    if (!choice.constants.is_object() || !choice.schedule.is_object())
      refuse(R"(its "constants" and "schedule" must be objects)");
    return choice;
  } catch (const std::exception &error) {
    fail(KILN_ERROR_FILE, "{}: {}; delete the file", path.string(), error.what());
  }
}

fs::path Choices::save(const Request &request, const std::optional<Choice> &choice) const try {
  fs::path path = pathOf(request);
  if (!choice) {
    fs::remove(path);
    return {};
  }
  Json saved = *choice;
  saved.update({{"format", kFormat}, {"target", request.target}, {"variant", request.variant}});
  saved["request"] = Key(choice->appliedTo(request), {}).requestName();
  fs::create_directories(folder);
  replaceFile(path, toText(saved, 2) + '\n');
  return path;
} catch (const std::system_error &error) {
  fail(KILN_ERROR_FILE, "cannot save {} in {}: {}", choice ? toText(*choice) : "the table's choice",
       folder.string(), error.code().message());
}

} // namespace kiln::tuning
