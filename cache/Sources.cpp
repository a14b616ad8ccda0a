#include "cache/Sources.h"

#include <algorithm>
#include <sstream>

#include "cache/Files.h"
#include "cache/ScheduleTable.h"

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
    else if (file.folder)
      imported = findIn(*file.folder, name + ".tile");
    if (!imported)
      imported = findIn(library, name + ".tile");
    if (imported)
      gather(request, name, *imported, variant, library);
  }
}

Request makeRequest(const std::string &module, const FoundFile &file,
                    const std::optional<FoundFile> &table, const Variant &variant,
                    const SourceLibrary &library) {
  Request request;
  request.module = module;
  request.target = variant.target;
  gather(request, module, file, variant, library);

  if (table) {
    const ScheduleTable rows(table->source, library.targets);
    if (const Json row = rows.rowFor(variant); !row.is_null()) {
      request.constants = row.value("constants", Json::object());
      request.schedule = row.value("schedule", Json::object());
    }
    if (table->folder) // An embedded table was tested with its kernel.
      request.table = rows.names();
  }
  request.constants.update(variant.constants);
  request.schedule = variant.schedule.value_or(request.schedule);
  return request;
}

} // namespace

Request requestForFile(const fs::path &file, const Variant &variant, const SourceLibrary &library) {
  const std::string module = file.stem();
  const FoundFile main = open(file);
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
