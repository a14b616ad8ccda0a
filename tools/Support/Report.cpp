#include "tools/Support/Report.h"

namespace kiln::tool {

void printJson(const Json &json, int indent) {
  fmt::print("{}\n",
             json.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace));
}

std::string plain(const Json &value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string assignments(const Json &object) {
  std::vector<std::string> words;
  for (const auto &item : object.items())
    words.push_back(item.key() + '=' + plain(item.value()));
  return words.empty() ? "none" : fmt::to_string(fmt::join(words, " "));
}

Json describeImage(const kiln_image *image) {
  const char *path = kiln_image_path(image);
  return {{"target", kiln_image_target(image)},
          {"origin", kiln_origin_name(kiln_image_origin(image))},
          {"milliseconds", kiln_image_milliseconds(image)},
          {"path", path ? Json(path) : Json()},
          {"manifest", Json::parse(kiln_image_manifest(image))}};
}

void printOrigin(const Json &image) {
  const auto milliseconds = image["milliseconds"].get<double>();
  if (image["origin"] == "compiled")
    printRow("cache", "miss: compiled in {:.0f} ms", milliseconds);
  else
    printRow("cache", "hit: read from {} in {:.1f} ms", plain(image["origin"]), milliseconds);
  printRow("entry", "{}", image["path"].is_null() ? "in memory only" : plain(image["path"]));
}

Json describeSpeed(double seconds, double flops) {
  return {{"run_milliseconds", seconds * 1e3}, {"tflops", flops / seconds / 1e12}};
}

void printSpeed(const Json &speed) {
  const auto tflops = speed["tflops"].get<double>();
  printRow("speed", "{:.4g} ms, {:.1f} {}FLOP/s", speed["run_milliseconds"].get<double>(),
           tflops < 1 ? tflops * 1e3 : tflops, tflops < 1 ? 'G' : 'T');
}

static void printKernel(const Json &kernel, const Json &target) {
  std::vector<std::string> parameters;
  for (const Json &parameter : kernel["parameters"]) {
    std::string type = parameter["dtype"];
    if (parameter["rank"] != 0)
      type = fmt::format("View[{}, {}]", type, plain(parameter["rank"]));
    parameters.push_back(plain(parameter["name"]) + ": " + type);
  }
  printRow("kernel", "{}({})", plain(kernel["name"]), fmt::join(parameters, ", "));

  const std::string sharedBytes = plain(kernel["shared_bytes"]);
  if (target == "cpu") {
    printRow("", "{} bytes of scratch for each thread", sharedBytes);
    return;
  }
  printRow("", "{} threads, {} bytes of shared memory", plain(kernel["threads"]), sharedBytes);
  if (kernel["registers"] == 0)
    printRow("", "registers and spills unknown: with no NVRTC, the driver assembles it");
  else
    printRow("", "{} registers, {} bytes spilled{}", plain(kernel["registers"]),
             plain(kernel["spill_bytes"]),
             target != "sm_90a"                 ? ""
             : kernel["serialized_mma"] == true ? ", wgmma serialized"
                                                : ", wgmma not serialized");
}

void printManifest(const Json &manifest) {
  printRow("constants", "{}", assignments(manifest["constants"]));
  printRow("schedule", "{}", manifest.value("schedule", manifest["key"]["schedule"]).dump());
  for (const Json &kernel : manifest["kernels"])
    printKernel(kernel, manifest["key"]["target"]);
  for (const Json &remark : manifest.value("remarks", Json::array()))
    printRow("slow", "{}", plain(remark));

  std::vector<std::string> stages;
  for (const auto &stage : manifest["stage_milliseconds"].items())
    stages.push_back(fmt::format("{} {:.0f} ms", stage.key(), stage.value().get<double>()));
  printRow("stages", "{}", fmt::join(stages, ", "));
}

} // namespace kiln::tool
