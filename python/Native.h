// What the files of kiln._native share: calls into the C API, and its failures as exceptions.
#pragma once

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include <fmt/format.h>
#include <kiln/kiln.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

namespace kiln {

namespace nb = nanobind;

// Python raises these by the same names, and std::invalid_argument as ValueError.

struct CompileError : std::runtime_error {
  using runtime_error::runtime_error;
};

struct ColdError : std::runtime_error {
  using runtime_error::runtime_error;
};

struct OSError : std::runtime_error {
  using runtime_error::runtime_error;
};

template <typename... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> format, Values &&...values) {
  throw std::invalid_argument(fmt::format(format, std::forward<Values>(values)...));
}

[[noreturn]] inline void refuseType(std::string_view name, const char *expected, nb::handle value) {
  const nb::str type(value.type().attr("__name__"));
  throw nb::type_error(fmt::format("{} must be {}, not {}", name, expected, type.c_str()).c_str());
}

inline void check(kiln_status status) {
  switch (status) {
  case KILN_OK:
    return;
  case KILN_ERROR_ARGUMENT:
    throw std::invalid_argument(kiln_last_error());
  case KILN_ERROR_FILE:
    throw OSError(kiln_last_error());
  case KILN_ERROR_SOURCE:
  case KILN_ERROR_COMPILER:
    throw CompileError(kiln_last_error());
  case KILN_ERROR_COLD:
    throw ColdError(kiln_last_error());
  default:
    throw std::runtime_error(kiln_last_error());
  }
}

template <typename Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle *)>;

/// Calls a function that gives its result through its last parameter.
template <typename Handle>
Owned<Handle> create(void (*destroy)(Handle *), auto function, auto... arguments) {
  Handle *handle = nullptr;
  check(function(arguments..., &handle));
  return {handle, destroy};
}

/// The same, for a string.
std::string text(auto function, auto... arguments) {
  return create(kiln_string_destroy, function, arguments...).get();
}

/// Gives `action` each key and value of a dict, but for those whose value is None, until it returns
/// false. They are borrowed, which nanobind's own iterator would spend four calls to avoid.
void forEachEntry(const nb::dict &entries, auto action) {
  PyObject *key = nullptr, *value = nullptr;
  for (Py_ssize_t next = 0; PyDict_Next(entries.ptr(), &next, &key, &value) != 0;)
    if (value != Py_None && !action(key, value))
      return;
}

/// For a function that may compile or wait.
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// A build of PyTorch for ROCm calls AMD's GPUs "cuda".
inline kiln_device_type gpuType = KILN_DEVICE_CUDA;

/// PyTorch's numbering: -1 is the CPU.
inline kiln_device toDevice(int32_t index) {
  return index < 0 ? kiln_device{KILN_DEVICE_CPU, 0} : kiln_device{gpuType, index};
}

inline const char *orNull(const std::optional<std::string> &text) {
  return text ? text->c_str() : nullptr;
}

void defineTensors(nb::module_ &module);
void defineAttention(nb::module_ &module);
void defineServing(nb::module_ &module);
void defineFp8(nb::module_ &module);
void defineKernels(nb::module_ &module);
void defineWarm(nb::module_ &module);

} // namespace kiln
