#include "cache/Image.h"

#include <stdexcept>

namespace kiln {

using Json = nlohmann::json;

static void to_json(Json &json, const SourceFile &file) {
  json = {{"path", file.path}, {"text", file.text}};
}

static void from_json(const Json &json, SourceFile &file) {
  json.at("path").get_to(file.path);
  json.at("text").get_to(file.text);
}

void to_json(Json &json, const Request &request) {
  json = {{"module", request.module},
          {"sources", request.sources},
          {"constants", request.constants},
          {"target", request.target}};
  if (request.schedule)
    json["schedule"] = *request.schedule;
  if (request.table)
    json["table"] = {{"path", request.table->path}, {"rows", request.table->rows}};
}

void from_json(const Json &json, Request &request) {
  json.at("module").get_to(request.module);
  json.at("sources").get_to(request.sources);
  request.constants = json.at("constants");
  if (json.contains("schedule"))
    request.schedule.emplace(json["schedule"]);
  if (json.contains("table"))
    request.table = ScheduleTable{json["table"].at("path"), json["table"].at("rows")};
  json.at("target").get_to(request.target);
}

static void to_json(Json &json, const Parameter &parameter) {
  json = {{"name", parameter.name},       {"dtype", parameter.dtype},
          {"rank", parameter.rank},       {"written", parameter.written},
          {"strided", parameter.strided}, {"alignment", parameter.alignment},
          {"offset", parameter.offset},   {"read", parameter.read}};
  if (parameter.wholeChunks)
    json["whole_chunks"] = true;
}

static void from_json(const Json &json, Parameter &parameter) {
  json.at("name").get_to(parameter.name);
  json.at("dtype").get_to(parameter.dtype);
  json.at("rank").get_to(parameter.rank);
  json.at("written").get_to(parameter.written);
  json.at("strided").get_to(parameter.strided);
  json.at("alignment").get_to(parameter.alignment);
  json.at("offset").get_to(parameter.offset);
  parameter.read = json.value("read", parameter.rank > 0 && !parameter.written);
  parameter.wholeChunks = json.value("whole_chunks", false);
}

static void to_json(Json &json, const TensorMap &map) {
  json = {{"parameter", map.parameter},
          {"box", map.box},
          {"swizzle_bytes", map.swizzleBytes},
          {"offset", map.offset},
          {"sliding_axis", map.slidingAxis}};
}

static void from_json(const Json &json, TensorMap &map) {
  json.at("parameter").get_to(map.parameter);
  json.at("box").get_to(map.box);
  json.at("swizzle_bytes").get_to(map.swizzleBytes);
  json.at("offset").get_to(map.offset);
  map.slidingAxis = json.value("sliding_axis", -1);
}

void to_json(Json &json, const Kernel &kernel) {
  json = {{"name", kernel.name},
          {"parameters", kernel.parameters},
          {"tensor_maps", kernel.tensorMaps},
          {"ticket_counter_offset", kernel.ticketCounterOffset},
          {"argument_bytes", kernel.argumentBytes},
          {"threads", kernel.threads},
          {"shares_multiprocessor", kernel.sharesMultiprocessor},
          {"starts_early", kernel.startsEarly},
          {"overlap_offset", kernel.overlapOffset},
          {"shared_bytes", kernel.sharedBytes},
          {"registers", kernel.registers},
          {"spill_bytes", kernel.spillBytes},
          {"serialized_mma", kernel.serializedMma}};
}

void from_json(const Json &json, Kernel &kernel) {
  json.at("name").get_to(kernel.name);
  json.at("parameters").get_to(kernel.parameters);
  json.at("tensor_maps").get_to(kernel.tensorMaps);
  json.at("ticket_counter_offset").get_to(kernel.ticketCounterOffset);
  json.at("argument_bytes").get_to(kernel.argumentBytes);
  json.at("threads").get_to(kernel.threads);
  kernel.sharesMultiprocessor = json.value("shares_multiprocessor", false);
  kernel.startsEarly = json.value("starts_early", false);
  kernel.overlapOffset = json.value("overlap_offset", -1);
  json.at("shared_bytes").get_to(kernel.sharedBytes);
  json.at("registers").get_to(kernel.registers);
  json.at("spill_bytes").get_to(kernel.spillBytes);
  json.at("serialized_mma").get_to(kernel.serializedMma);
}

void to_json(Json &json, const Dot &dot) {
  json = {{"places", dot.places},
          {"lhs", dot.lhs},
          {"rhs", dot.rhs},
          {"accumulator", dot.accumulator},
          {"instructions", dot.instructions}};
}

void from_json(const Json &json, Dot &dot) {
  json.at("places").get_to(dot.places);
  json.at("lhs").get_to(dot.lhs);
  json.at("rhs").get_to(dot.rhs);
  json.at("accumulator").get_to(dot.accumulator);
  json.at("instructions").get_to(dot.instructions);
}

void to_json(Json &json, const Image &image) {
  json = {{"kernels", image.kernels},
          {"dots", image.dots},
          {"constants", image.constants},
          {"schedule", image.schedule},
          {"row", {{"constants", image.row.constants}, {"schedule", image.row.schedule}}},
          {"loadable", image.loadable},
          {"stage_milliseconds", image.phaseMilliseconds},
          {"warnings", image.warnings},
          {"remarks", image.remarks}};
}

void from_json(const Json &json, Image &image) {
  json.at("kernels").get_to(image.kernels);
  json.at("dots").get_to(image.dots);
  image.constants = json.at("constants");
  image.schedule = json.value("schedule", Json::object());
  if (json.contains("row"))
    image.row = {json["row"].at("constants"), json["row"].at("schedule")};
  json.at("loadable").get_to(image.loadable);
  json.at("stage_milliseconds").get_to(image.phaseMilliseconds);
  json.at("warnings").get_to(image.warnings);
  image.remarks = json.value("remarks", std::vector<std::string>());
}

std::string serialize(const Image &image) {
  Json header = image;
  header["files"] = Json::object();
  std::string contents;
  for (const auto &[name, content] : image.files) {
    header["files"][name] = content.size();
    contents += content;
  }
  return toText(header) + '\n' + contents;
}

Image deserializeImage(std::string_view bytes) {
  const auto take = [&](size_t count) {
    if (count > bytes.size())
      throw std::runtime_error("the image is cut short");
    const std::string_view taken = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return taken;
  };

  const Json header = fromText(take(bytes.find('\n')));
  take(1);
  auto image = header.get<Image>();
  for (const auto &[name, size] : header.at("files").get<std::map<std::string, size_t>>())
    image.files[name] = take(size);
  if (!bytes.empty())
    throw std::runtime_error("stray bytes follow the image");
  if (!image.files.contains(image.loadable))
    throw std::runtime_error("the image lacks its file '" + image.loadable + "'");
  return image;
}

std::string toText(const Json &json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

Json fromText(std::string_view text) {
  constexpr int kMaxDepth = 100;
  return Json::parse(text, [](int depth, Json::parse_event_t, const Json &) {
    if (depth > kMaxDepth)
      throw std::runtime_error("it is nested more than " + std::to_string(kMaxDepth) +
                               " levels deep");
    return true;
  });
}

} // namespace kiln
