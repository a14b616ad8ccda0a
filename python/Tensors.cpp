#include "python/Tensors.h"

#include <algorithm>
#include <array>
#include <map>
#include <vector>

namespace kiln {
namespace {

struct Dtype {
  dlpack::TypeCode code;
  uint8_t bits;
  kiln_dtype own;
  const char *name; ///< Of a float, in PyTorch.
};

constexpr std::array kDtypes{Dtype{dlpack::kBfloat, 16, KILN_DTYPE_BF16, "bfloat16"},
                             Dtype{dlpack::kFloat, 32, KILN_DTYPE_F32, "float32"},
                             Dtype{dlpack::kFloat, 16, KILN_DTYPE_F16, "float16"},
                             Dtype{dlpack::kE4M3, 8, KILN_DTYPE_E4M3, "float8_e4m3fn"},
                             Dtype{dlpack::kE5M2, 8, KILN_DTYPE_E5M2, "float8_e5m2"},
                             Dtype{dlpack::kE4M3Fnuz, 8, KILN_DTYPE_E4M3, "float8_e4m3fnuz"},
                             Dtype{dlpack::kE5M2Fnuz, 8, KILN_DTYPE_E5M2, "float8_e5m2fnuz"},
                             Dtype{dlpack::kInt, 32, KILN_DTYPE_I32},
                             Dtype{dlpack::kInt, 64, KILN_DTYPE_I64},
                             Dtype{dlpack::kInt, 16, KILN_DTYPE_I16},
                             Dtype{dlpack::kInt, 8, KILN_DTYPE_I8},
                             Dtype{dlpack::kBool, 8, KILN_DTYPE_BOOL}};

/// What this file uses of PyTorch, which is imported only when the first tensor comes.
struct Torch {
  /// Never freed, since threads may call until the process ends.
  static const Torch &get() {
    static const Torch *instance = nullptr; // The GIL guards it, and may be released by an import.
    return *(instance ? instance : instance = new Torch(nb::module_::import_("torch")));
  }

  explicit Torch(const nb::module_ &torch)
      : tensor(torch.attr("Tensor")), parameter(torch.attr("nn").attr("Parameter")),
        dtype(torch.attr("dtype")), outOfMemory(torch.attr("OutOfMemoryError")),
        isNeg(tensor.attr("is_neg")), emptyLike(torch.attr("empty_like")),
        exchange(*static_cast<dlpack::Exchange *>(
            nb::cast<nb::capsule>(tensor.attr("__dlpack_c_exchange_api__")).data())) {
    for (size_t index = 0; kDtypes[index].name; ++index)
      floats.push_back(torch.attr(kDtypes[index].name));
  }

  nb::object tensor, parameter, dtype, outOfMemory, isNeg, emptyLike;
  nb::object requiresGrad = nb::steal(PyUnicode_InternFromString("requires_grad"));
  dlpack::Exchange exchange;
  std::vector<nb::object> floats; ///< As kDtypes starts.
};

std::string spell(nb::handle value) { return nb::str(value).c_str(); }

/// Nothing for a tensor whose values are not simply at an address.
std::optional<dlpack::Tensor> borrow(nb::handle tensor) {
  dlpack::Tensor borrowed{};
  if (Torch::get().exchange.borrow(tensor.ptr(), &borrowed) != 0)
    return PyErr_Clear(), std::nullopt;
  if (!borrowed.data && std::count(borrowed.shape, borrowed.shape + borrowed.rank, 0) == 0)
    return std::nullopt;
  return borrowed;
}

bool isFloat(const dlpack::Tensor &tensor) {
  return tensor.code == dlpack::kFloat || tensor.code == dlpack::kBfloat ||
         tensor.code > dlpack::kBool;
}

kiln_device deviceOf(const dlpack::Tensor &tensor) {
  if (tensor.deviceType == dlpack::kCpu)
    return {KILN_DEVICE_CPU, 0};
  return {tensor.deviceType == dlpack::kRocm ? KILN_DEVICE_HIP : KILN_DEVICE_CUDA,
          tensor.deviceIndex};
}

bool hasFnuz(kiln_device device) {
  static std::map<std::pair<int, int>, bool> known; // The GIL guards it.
  const std::pair key(device.type, device.index);
  if (const auto found = known.find(key); found != known.end())
    return found->second;
  bool answer = false;
  check(kiln_device_has_fnuz(device, &answer));
  return known[key] = answer;
}

/// Refuses an fp8 of another device's kind.
kiln_dtype onDevice(const Dtype &dtype, std::string_view name, kiln_device device) {
  const bool isFnuz = dtype.code == dlpack::kE4M3Fnuz || dtype.code == dlpack::kE5M2Fnuz;
  if (dtype.code >= dlpack::kE4M3 && isFnuz != hasFnuz(device))
    refuse("{} has dtype torch.{}, but fp8 on {} is torch.{} or torch.{}", name, dtype.name,
           device.type == KILN_DEVICE_CPU ? "cpu" : fmt::format("cuda:{}", device.index),
           kDtypes[isFnuz ? 3 : 5].name, kDtypes[isFnuz ? 4 : 6].name);
  return dtype.own;
}

const Dtype &floatNamed(nb::handle dtype, std::string_view name) {
  const Torch &torch = Torch::get();
  if (!dtype.type().is(torch.dtype))
    refuseType(name, "a torch.dtype", dtype);
  const auto found = std::ranges::find(torch.floats, dtype.ptr(), &nb::object::ptr);
  if (found == torch.floats.end())
    refuse("{} is {}, which is no float that Kiln supports", name, spell(dtype));
  return kDtypes[found - torch.floats.begin()];
}

kiln_dtype dtypeOf(const dlpack::Tensor &borrowed, nb::handle tensor, std::string_view name) {
  const auto *found = std::ranges::find_if(kDtypes, [&](const Dtype &dtype) {
    return dtype.code == borrowed.code && dtype.bits == borrowed.bits;
  });
  if (found == kDtypes.end())
    refuse("{} has dtype {}, which Kiln does not support", name, spell(tensor.attr("dtype")));
  return onDevice(*found, name, deviceOf(borrowed));
}

/// Nothing unless it passes the screen.
std::optional<dlpack::Tensor> borrowIfPlain(nb::handle tensor, Screen screen) {
  const Torch &torch = Torch::get();
  if (!tensor.type().is(torch.tensor) && !tensor.type().is(torch.parameter))
    return std::nullopt;
  const std::optional borrowed = borrow(tensor);
  if (!borrowed || !isFloat(*borrowed)) // Only floats have gradients, or are negated lazily.
    return borrowed;
  const bool isRecorded =
      screen == Screen::PlainUnderAutograd && nb::getattr(tensor, torch.requiresGrad).is(Py_True);
  return isRecorded || torch.isNeg(tensor).is(Py_True) ? std::nullopt : borrowed;
}

bool arePlain(const nb::dict &values, bool isGradEnabled) {
  bool are = true;
  forEachEntry(values, [&](nb::handle, nb::handle value) {
    return are = !isTensor(value) || borrowIfPlain(value, plainOnly(isGradEnabled));
  });
  return are;
}

} // namespace

bool isTensor(nb::handle value) {
  return PyObject_TypeCheck(value.ptr(),
                            reinterpret_cast<PyTypeObject *>(Torch::get().tensor.ptr()));
}

nb::object emptyLike(nb::handle tensor) { return Torch::get().emptyLike(tensor); }

kiln_dtype floatDtype(nb::handle dtype, std::string_view name) {
  return floatNamed(dtype, name).own;
}

kiln_dtype fp8Dtype(nb::handle dtype, std::string_view name, kiln_device device) {
  const Dtype &found = floatNamed(dtype, name);
  if (found.bits != 8)
    refuse("{} is {}, but bytes can only hold fp8", name, spell(dtype));
  return onDevice(found, name, device);
}

bool describe(kiln_tensor &described, nb::object &tensor, std::string_view name, int leeway,
              Screen screen) {
  if (!isTensor(tensor))
    refuseType(name, "a torch.Tensor", tensor);
  std::optional<dlpack::Tensor> borrowed =
      screen == Screen::None ? borrow(tensor) : borrowIfPlain(tensor, screen);
  if (!borrowed && screen != Screen::None)
    return false;
  if (!borrowed)
    refuse("{} must be a dense tensor with memory of its own, and a dtype that Kiln supports",
           name);
  const auto [data, deviceType, index, rank, code, bits, lanes, shape, strides, offset] = *borrowed;
  if (deviceType != dlpack::kCpu && deviceType != dlpack::kCuda && deviceType != dlpack::kRocm)
    refuse("{} is on device {}; Kiln runs on cpu and cuda", name, spell(tensor.attr("device")));
  if (rank > KILN_MAX_RANK)
    refuse("{} has {} axes; Kiln supports {}", name, rank, KILN_MAX_RANK);

  if ((leeway & kAnyFloat) != 0 && isFloat(*borrowed) && bits != 32 &&
      (bits != 16 || (leeway & kHalves) == 0))
    return describe(described, tensor = tensor.attr("float")(), name, leeway & ~kAnyFloat);
  if ((leeway & kAnyStride) != 0 && rank > 0 && shape[rank - 1] > 1 && strides[rank - 1] != 1)
    return describe(described, tensor = tensor.attr("contiguous")(), name, leeway & ~kAnyStride);
  if ((leeway & (kUnsigned | kStored)) != 0 && code == dlpack::kUInt && bits == 8)
    borrowed->code = dlpack::kInt;

  described = {static_cast<char *>(data) + offset, dtypeOf(*borrowed, tensor, name),
               deviceOf(*borrowed), rank};
  for (int axis = 0; axis < rank; ++axis)
    described.shape[axis] = shape[axis], described.strides[axis] = strides[axis];
  return true;
}

Launch::Launch(kiln_device device, size_t workspaceBytes) {
  const Torch &torch = Torch::get();
  const auto type = std::array{dlpack::kCpu, dlpack::kCuda, dlpack::kRocm}.at(device.type);
  if (type != dlpack::kCpu &&
      torch.exchange.currentStream(type, device.index, &options.stream) != 0)
    throw nb::python_error();
  if (workspaceBytes == 0)
    return;

  auto extent = static_cast<int64_t>(workspaceBytes);
  dlpack::Tensor bytes{nullptr, type, device.index, 1, dlpack::kUInt, 8, 1, &extent};
  dlpack::Managed *allocated = nullptr;
  const auto report = [](void *, const char *, const char *message) {
    PyErr_SetString(Torch::get().outOfMemory.ptr(), message);
  };
  if (torch.exchange.allocate(&bytes, &allocated, nullptr, report) != 0)
    throw nb::python_error();
  workspace.reset(allocated);
  options.workspace = allocated->tensor.data;
  options.workspace_bytes = workspaceBytes;
}

void defineTensors(nb::module_ &module) {
  module.def("are_plain", arePlain);
  module.def("has_fnuz", [](int32_t device) { return hasFnuz(toDevice(device)); });
}

} // namespace kiln
