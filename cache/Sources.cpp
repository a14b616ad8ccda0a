#include "cache/Sources.h"

#include <algorithm>
#include <sstream>

#include "cache/Files.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

struct FoundFile {
  SourceFile source;
  std::optional<fs::path> folder; ///< None for an embedded file.
};

constexpr size_t kMaxSourceBytes = size_t{1} << 20;

SourceFile checkedSource(std::string path, std::string text) {
  if (text.size() > kMaxSourceBytes)
    throw SourceError(path + ": a source may have at most 1 MiB");
  return {std::move(path), std::move(text)};
}

FoundFile open(const fs::path &path) {
  return {checkedSource(path, readFile(path, kMaxSourceBytes + 1)), path.parent_path()};
}

std::optional<FoundFile> findIn(const fs::path &folder, const std::string &name) {
  if (!fs::exists(folder / name))
    return std::nullopt;
  return open(folder / name);
}

/// In the folder itself, or else in exactly one of those below it.
std::optional<FoundFile> findUnder(const fs::path &root, const std::string &name) {
  if (auto file = findIn(root, name))
    return file;
  std::optional<FoundFile> found;
  for (const fs::directory_entry &entry :
       fs::recursive_directory_iterator(root, fs::directory_options::skip_permission_denied)) {
    if (entry.path().filename() != name)
      continue;
    if (found)
      throw SourceError("the kernel library has two files named " + name + ": " +
                        found->source.path + " and " + entry.path().string() + "; rename one");
    found = open(entry.path());
  }
  return found;
}

std::optional<FoundFile> findIn(const SourceLibrary &library, const std::string &name) {
  if (fs::is_directory(library.folder))
    if (auto file = findUnder(library.folder, name))
      return file;
  const auto embedded = library.embedded.find(name);
  if (embedded == library.embedded.end())
    return std::nullopt;
  return FoundFile{{"<kiln>/" + name, std::string(embedded->second)}, std::nullopt};
}

/// The NAME of each line that begins `from NAME import`.
std::vector<std::string> importsOf(std::string text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark))
    text.erase(0, kByteOrderMark.size());
  std::ranges::replace(text, '\r', '\n');

  std::vector<std::string> names;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("from"))
      continue;
    std::string from, name, import;
    std::istringstream(line) >> from >> name >> import;
    if (from == "from" && import.starts_with("import") && name.find('/') == std::string::npos)
      names.push_back(name);
  }
  return names;
}

/// Beside `user`, or else in the library.
std::optional<FoundFile> findFor(const FoundFile &user, const SourceLibrary &library,
                                 const std::string &name) {
  if (user.folder)
    if (auto file = findIn(*user.folder, name))
      return file;
  return findIn(library, name);
}

void gather(Request &request, const std::string &module, const FoundFile &file,
            const Variant &variant, const SourceLibrary &library) {
  const auto [known, isNew] = request.sources.emplace(module, file.source);
  if (!isNew) {
    if (known->second.text != file.source.text)
      throw SourceError("two different files are both the module '" + module +
                        "': " + known->second.path + " and " + file.source.path + "; rename one");
    return;
  }
  for (const std::string &name : importsOf(file.source.text)) {
    std::optional<FoundFile> imported;
    if (const auto given = variant.sources.find(name); given != variant.sources.end())
      imported = {checkedSource("<" + name + ">", given->second), std::nullopt};
    else
      imported = findFor(file, library, name + ".tile");
    if (imported)
      gather(request, name, *imported, variant, library);
  }
}

ScheduleTable parseTable(const SourceFile &file) try {
  return {file.path, fromText(file.text)};
} catch (const std::exception &error) {
  throw SourceError(file.path + ": " + error.what());
}

/// Follows a `{"same_as": MODULE}`.
ScheduleTable tableIn(const FoundFile &file, const SourceLibrary &library) {
  ScheduleTable table = parseTable(file.source);
  if (table.rows.size() != 1 || !table.rows.contains("same_as"))
    return table;
  const Json &module = table.rows["same_as"];
  if (module.is_string())
    if (const auto other = findFor(file, library, module.get<std::string>() + ".schedules.json"))
      return parseTable(other->source);
  throw SourceError(table.path + ": \"same_as\" must name a module that has a table, not " +
                    toText(module));
}

Request makeRequest(const std::string &module, const FoundFile &file,
                    const std::optional<FoundFile> &table, const Variant &variant,
                    const SourceLibrary &library) {
  Request request{.module = module,
                  .constants = variant.constants,
                  .schedule = variant.schedule,
                  .target = variant.target};
  gather(request, module, file, variant, library);
  if (table)
    request.table = tableIn(*table, library);
  return request;
}

} // namespace

Request requestForFile(const fs::path &file, const Variant &variant, const SourceLibrary &library) {
  const std::string module = file.stem();
  const auto text = variant.sources.find(module);
  const FoundFile main = text == variant.sources.end()
                             ? open(file)
                             : FoundFile{checkedSource(file, text->second), file.parent_path()};
  return makeRequest(module, main, findIn(file.parent_path(), module + ".schedules.json"), variant,
                     library);
}

Request requestForModule(const std::string &module, const Variant &variant,
                         const SourceLibrary &library) {
  const auto main = findIn(library, module + ".tile");
  if (!main)
    throw SourceError("the kernel library has no module '" + module + "'");
  Request request =
      makeRequest(module, *main, findIn(library, module + ".schedules.json"), variant, library);
  request.variant = {{"module", module}, {"constants", variant.constants}};
  if (!variant.sources.empty())
    request.variant["sources"] = variant.sources;
  return request;
}

} // namespace kiln
