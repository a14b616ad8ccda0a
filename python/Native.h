// What the files of kiln._native share: calls into the C API, and its structs from Python's values.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>

#include <kiln/kiln.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

namespace kiln {

namespace nb = nanobind;

struct CompileError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct ColdError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Calls into the C API without the GIL, since any call may compile, compute or wait for the GPU.
template <typename Function, typename... Arguments>
void call(Function function, Arguments... arguments) {
  const kiln_status status = [&] {
    const nb::gil_scoped_release release;
    return function(arguments...);
  }();
  switch (status) {
  case KILN_OK:
    return;
  case KILN_ERROR_ARGUMENT:
    throw nb::value_error(kiln_last_error());
  case KILN_ERROR_FILE:
    PyErr_SetString(PyExc_OSError, kiln_last_error());
    throw nb::python_error();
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
template <typename Handle, typename Function, typename... Arguments>
Owned<Handle> create(void (*destroy)(Handle *), Function function, Arguments... arguments) {
  Handle *handle = nullptr;
  call(function, arguments..., &handle);
  return {handle, destroy};
}

inline void *toPointer(uintptr_t address) {
  return reinterpret_cast<void *>(address); // NOLINT(performance-no-int-to-ptr)
}

/// A build of PyTorch for ROCm calls AMD's GPUs "cuda".
inline kiln_device_type gpuType = KILN_DEVICE_CUDA;

/// PyTorch's numbering: -1 is the CPU.
inline kiln_device toDevice(int32_t index) {
  return index < 0 ? kiln_device{KILN_DEVICE_CPU, 0} : kiln_device{gpuType, index};
}

inline kiln_tensor toTensor(nb::handle description) {
  const auto [address, dtype, device, shape, strides] =
      nb::cast<std::tuple<uintptr_t, int, int32_t, nb::tuple, nb::tuple>>(description);
  if (shape.size() > KILN_MAX_RANK || strides.size() != shape.size())
    throw nb::value_error("malformed tensor description");
  kiln_tensor tensor{.data = toPointer(address),
                     .dtype = static_cast<kiln_dtype>(dtype),
                     .device = toDevice(device),
                     .rank = static_cast<int32_t>(shape.size())};
  for (int32_t axis = 0; axis < tensor.rank; ++axis) {
    tensor.shape[axis] = nb::cast<int64_t>(shape[axis]);
    tensor.strides[axis] = nb::cast<int64_t>(strides[axis]);
  }
  return tensor;
}

/// `value` is a number or a description, which then needs `tensor` as its home.
inline kiln_argument toArgument(nb::handle value, kiln_tensor &tensor) {
  if (nb::isinstance<nb::int_>(value))
    return {.kind = KILN_ARGUMENT_INTEGER, .integer = nb::cast<int64_t>(value)};
  if (nb::isinstance<nb::float_>(value))
    return {.kind = KILN_ARGUMENT_REAL, .real = nb::cast<double>(value)};
  tensor = toTensor(value);
  return {.kind = KILN_ARGUMENT_TENSOR, .tensor = &tensor};
}

inline const char *orNull(const std::optional<std::string> &text) {
  return text ? text->c_str() : nullptr;
}

inline kiln_launch_options launchOptions(uintptr_t stream, uintptr_t workspace,
                                         size_t workspaceBytes) {
  return {.struct_size = sizeof(kiln_launch_options),
          .stream = toPointer(stream),
          .workspace = toPointer(workspace),
          .workspace_bytes = workspaceBytes};
}

/// A tensor among a run's arguments.
template <typename Struct>
struct Field {
  std::string_view name;
  const kiln_tensor *Struct::*member;
};

/// Returns whether one of `fields` has that name.
bool place(auto &arguments, const auto &fields, std::string_view name, const kiln_tensor *tensor) {
  const auto *field = std::ranges::find(fields, name, [](auto &each) { return each.name; });
  return field != fields.end() && (arguments.*field->member = tensor);
}

/// Runs a plan on `arguments`, with these tensors put among them.
template <typename Struct, size_t count>
void runWith(auto function, const auto *plan, const std::array<Field<Struct>, count> &fields,
             const nb::dict &descriptions, const kiln_launch_options &options,
             Struct arguments = {}) {
  arguments.struct_size = sizeof(Struct);
  std::array<kiln_tensor, count> tensors;
  size_t used = 0;
  for (const auto &[key, description] : descriptions) {
    const auto name = nb::cast<std::string_view>(key);
    if (!place(arguments, fields, name, &(tensors.at(used++) = toTensor(description))))
      throw nb::key_error(std::string(name).c_str());
  }
  call(function, plan, &arguments, &options);
}

/// Reads a field of a plan's options.
template <typename T>
void readField(const nb::dict &fields, const char *name, T &field) {
  using Number = std::conditional_t<std::is_enum_v<T>, int, T>;
  field = static_cast<T>(nb::cast<Number>(fields[name]));
}

/// Calls a function that gives a string through its last parameter.
std::string text(auto function, auto... arguments) {
  return create(kiln_string_destroy, function, arguments...).get();
}

/// The values of an enum, by name.
inline nb::dict numbers(std::initializer_list<std::pair<const char *, int>> entries) {
  nb::dict result;
  for (const auto &[name, number] : entries)
    result[name] = number;
  return result;
}

/// Raises what an earlier run has found on the device.
void checkEarlierCalls(kiln_device device);

void defineAttention(nb::module_ &module);
void defineFp8(nb::module_ &module);
void defineServing(nb::module_ &module);

} // namespace kiln
