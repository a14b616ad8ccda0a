// What every function of the C API does: check pointers and struct sizes, and let no exception out.
#pragma once

#include <cstring>

#include <kiln/kiln.h>
#include <nlohmann/json.hpp>

#include "cache/Files.h"
#include "cache/Sources.h"
#include "runtime/Support/Error.h"

namespace kiln {

inline thread_local std::string lastError;

template <typename Body>
kiln_status guard(Body body) {
  const auto report = [](kiln_status status, const std::exception &error) {
    lastError = error.what();
    return status;
  };
  try {
    body();
    return KILN_OK;
  } catch (const Failure &failure) {
    return report(failure.status, failure);
  } catch (const SourceError &error) {
    return report(KILN_ERROR_SOURCE, error);
  } catch (const FileError &error) {
    return report(KILN_ERROR_FILE, error);
  } catch (const std::exception &error) {
    return report(KILN_ERROR_SYSTEM, error);
  }
}

template <typename T>
T *nonNull(T *pointer, const char *name) {
  if (!pointer)
    refuse("{}: must not be null", name);
  return pointer;
}

/// Stores what `make` returns in `*result`, which is null after a failure.
template <typename T, typename Make>
kiln_status create(T **result, const char *name, Make make) {
  return guard([&] {
    *nonNull(result, name) = nullptr;
    *result = make();
  });
}

/// The size that each struct had when it was first released.
template <typename T>
constexpr size_t kFirstSize = sizeof(T);
template <>
inline constexpr size_t kFirstSize<kiln_source> = offsetof(kiln_source, text);
template <>
inline constexpr size_t kFirstSize<kiln_plan_options> = offsetof(kiln_plan_options, precision);
template <>
inline constexpr size_t kFirstSize<kiln_plan_arguments> = offsetof(kiln_plan_arguments, narrowed);
template <>
inline constexpr size_t kFirstSize<kiln_backward_options> =
    offsetof(kiln_backward_options, has_all_keys);
template <>
inline constexpr size_t kFirstSize<kiln_append_options> = offsetof(kiln_append_options, addressing);
template <>
inline constexpr size_t kFirstSize<kiln_append_arguments> =
    offsetof(kiln_append_arguments, slot_mapping);

/// A program built with an earlier header passes a shorter struct, whose missing fields are zero.
/// One built with a later header may pass a longer one, if it leaves the new fields zero.
template <typename T>
T sized(const T *given, const char *name) {
  const size_t size = nonNull(given, name)->struct_size, known = std::min(size, sizeof(T));
  constexpr size_t kLargestPlausible = 4096;
  if (size < kFirstSize<T> || size > kLargestPlausible)
    refuse("{}: struct_size must be the struct's size, {}, but is {}", name, sizeof(T), size);
  const auto unknown = std::span(reinterpret_cast<const char *>(given), size).subspan(known);
  if (std::ranges::any_of(unknown, [](char byte) { return byte != 0; }))
    refuse("{}: a field is set that Kiln {} does not have", name, kiln_version());
  T whole{};
  std::memcpy(&whole, given, known);
  return whole;
}

inline kiln_launch_options launchOptions(const kiln_launch_options *options) {
  return options ? sized(options, "options") : kiln_launch_options{};
}

inline nlohmann::json parseObject(const char *text, const char *name) {
  nlohmann::json json;
  try {
    json = fromText(text);
  } catch (const std::exception &error) {
    refuse("{}: {}", name, error.what());
  }
  if (!json.is_object())
    refuse("{}: expected a JSON object, got {}", name, json.type_name());
  return json;
}

inline char *newString(const nlohmann::json &json) {
  const std::string text = toText(json);
  return std::strcpy(new char[text.size() + 1], text.c_str());
}

} // namespace kiln
