// What the subcommands print. Each gathers its facts as JSON, and its text is made from that.
#pragma once

#include <fmt/format.h>
#include <kiln/kiln.hpp>
#include <nlohmann/json.hpp>

namespace kiln::tool {

using Json = nlohmann::json;

constexpr int kOneLine = -1;
void printJson(const Json &json, int indent = 2);

/// A label, and its text in a second column.
template <typename... Args>
void printRow(std::string_view label, fmt::format_string<Args...> format, Args &&...args) {
  fmt::print("{:<10} {}\n", label, fmt::format(format, std::forward<Args>(args)...));
}

/// A string with no quotes, and anything else as JSON.
std::string plain(const Json &value);

/// An object as "NAME=VALUE NAME=VALUE".
std::string assignments(const Json &object);

/// Its "target", "origin", "milliseconds", "path" and "manifest".
Json describeImage(const kiln_image *image);

/// Whether it was compiled or cached, how long that took and where it lies.
void printOrigin(const Json &image);

/// The "run_milliseconds" and "tflops" of one run.
Json describeSpeed(double seconds, double flops);
void printSpeed(const Json &speed);

/// A manifest's constants, schedule, kernels and stage times.
void printManifest(const Json &manifest);

} // namespace kiln::tool
