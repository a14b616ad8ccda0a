#include "python/Tensors.h"

#include <algorithm>
#include <array>
#include <map>

#include "python/DLPack.h"

using namespace nanobind::literals;

namespace kiln {
namespace {

/// What this file uses of PyTorch, which is imported only when the first tensor comes.
struct Torch {
  /// Never freed, since threads may call until the process ends.
  static const Torch &get() {
    static const Torch *instance = nullptr; // The GIL guards it, and may be released by an import.
    return *(instance ? instance : instance = new Torch(nb::module_::import_("torch")));
  }

  explicit Torch(const nb::module_ &torch)
      : tensor(torch.attr("Tensor")), parameter(torch.attr("nn").attr("Parameter")),
        dtype(torch.attr("dtype")), byte(torch.attr("uint8")), isNeg(tensor.attr("is_neg")),
        exchange(*static_cast<dlpack::Exchange *>(
            nb::cast<nb::capsule>(tensor.attr("__dlpack_c_exchange_api__")).data())) {}

  nb::object tensor, parameter, dtype, byte, isNeg;
  nb::object requiresGrad = nb::steal(PyUnicode_InternFromString("requires_grad"));
  nb::object newEmpty = nb::steal(PyUnicode_InternFromString("new_empty"));
  dlpack::Exchange exchange;
};

struct Dtype {
  dlpack::TypeCode code;
  uint8_t bits;
  kiln_dtype own;
  std::string_view name;
};

constexpr std::array kDtypes{Dtype{dlpack::kBfloat, 16, KILN_DTYPE_BF16, "torch.bfloat16"},
                             Dtype{dlpack::kFloat, 32, KILN_DTYPE_F32, "torch.float32"},
                             Dtype{dlpack::kFloat, 16, KILN_DTYPE_F16, "torch.float16"},
                             Dtype{dlpack::kE4M3, 8, KILN_DTYPE_E4M3, "torch.float8_e4m3fn"},
                             Dtype{dlpack::kE5M2, 8, KILN_DTYPE_E5M2, "torch.float8_e5m2"},
                             Dtype{dlpack::kE4M3Fnuz, 8, KILN_DTYPE_E4M3, "torch.float8_e4m3fnuz"},
                             Dtype{dlpack::kE5M2Fnuz, 8, KILN_DTYPE_E5M2, "torch.float8_e5m2fnuz"},
                             Dtype{dlpack::kInt, 32, KILN_DTYPE_I32},
                             Dtype{dlpack::kInt, 64, KILN_DTYPE_I64},
                             Dtype{dlpack::kInt, 16, KILN_DTYPE_I16},
                             Dtype{dlpack::kInt, 8, KILN_DTYPE_I8},
                             Dtype{dlpack::kBool, 8, KILN_DTYPE_BOOL}};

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
  if (bool answer = false; !known.contains(key)) {
    check(kiln_device_has_fnuz(device, &answer));
    known[key] = answer;
  }
  return known[key];
}

kiln_dtype dtypeOf(const dlpack::Tensor &borrowed, nb::handle tensor, std::string_view name) {
  const auto *found = std::ranges::find_if(kDtypes, [&](const Dtype &dtype) {
    return dtype.code == borrowed.code && dtype.bits == borrowed.bits;
  });
  if (found == kDtypes.end())
    refuse("{} has dtype {}, which Kiln does not support", name, spell(tensor.attr("dtype")));
  if (const bool isFnuz = found->name.ends_with("fnuz");
      found->code >= dlpack::kE4M3 && isFnuz != hasFnuz(deviceOf(borrowed)))
    refuse("{} has dtype {}, but fp8 on {} is {} or {}", name, found->name,
           spell(tensor.attr("device")), kDtypes[isFnuz ? 3 : 5].name,
           kDtypes[isFnuz ? 4 : 6].name);
  return found->own;
}

/// Whether each tensor among the values is just the numbers at its address, and is not followed by
/// autograd.
bool arePlain(const nb::dict &values, bool isGradEnabled) {
  const Torch &torch = Torch::get();
  for (const auto &[name, value] : values) {
    if (!value.type().is(torch.tensor) && !value.type().is(torch.parameter)) {
      if (isTensor(value))
        return false;
    } else if (!borrow(value) || torch.isNeg(value).is(Py_True) ||
               (isGradEnabled && nb::getattr(value, torch.requiresGrad).is(Py_True))) {
      return false;
    }
  }
  return true;
}

} // namespace

bool isTensor(nb::handle value) {
  return PyType_IsSubtype(reinterpret_cast<PyTypeObject *>(value.type().ptr()),
                          reinterpret_cast<PyTypeObject *>(Torch::get().tensor.ptr())) != 0;
}

kiln_dtype floatDtype(nb::handle dtype, std::string_view name) {
  if (!dtype.type().is(Torch::get().dtype))
    refuseType(name, "a torch.dtype", dtype);
  const auto *found = std::ranges::find(kDtypes, spell(dtype), &Dtype::name);
  if (found == kDtypes.end())
    refuse("{} is {}, which is no float that Kiln supports", name, spell(dtype));
  return found->own;
}

kiln_tensor describe(nb::object &tensor, std::string_view name, int leeway) {
  if (!isTensor(tensor))
    refuseType(name, "a torch.Tensor", tensor);
  std::optional<dlpack::Tensor> borrowed = borrow(tensor);
  if (!borrowed)
    refuse("{} must be a dense tensor with memory of its own, and a dtype that Kiln supports",
           name);
  const auto [data, deviceType, index, rank, code, bits, lanes, shape, strides, offset] = *borrowed;
  if (deviceType != dlpack::kCpu && deviceType != dlpack::kCuda && deviceType != dlpack::kRocm)
    refuse("{} is on device {}; Kiln runs on cpu and cuda", name, spell(tensor.attr("device")));
  if (rank > KILN_MAX_RANK)
    refuse("{} has {} axes; Kiln supports {}", name, rank, KILN_MAX_RANK);

  if ((leeway & kAnyFloat) != 0 && isFloat(*borrowed) && bits != 32)
    return describe(tensor = tensor.attr("float")(), name, leeway & ~kAnyFloat);
  if ((leeway & kAnyStride) != 0 && rank > 0 && shape[rank - 1] > 1 && strides[rank - 1] != 1)
    return describe(tensor = tensor.attr("contiguous")(), name, leeway & ~kAnyStride);
  if ((leeway & kUnsigned) != 0 && code == dlpack::kUInt && bits == 8)
    borrowed->code = dlpack::kInt;

  kiln_tensor described{static_cast<char *>(data) + offset, dtypeOf(*borrowed, tensor, name),
                        deviceOf(*borrowed), rank};
  std::copy_n(shape, rank, described.shape);
  std::copy_n(strides, rank, described.strides);
  return described;
}

Launch::Launch(nb::handle beside, size_t workspaceBytes) {
  const Torch &torch = Torch::get();
  const dlpack::Tensor like = borrow(beside).value();
  if (like.deviceType != dlpack::kCpu &&
      torch.exchange.currentStream(like.deviceType, like.deviceIndex, &options.stream) != 0)
    throw nb::python_error();
  if (workspaceBytes == 0)
    return;
  workspace = beside.attr(torch.newEmpty)(workspaceBytes, "dtype"_a = torch.byte);
  options.workspace = borrow(workspace).value().data;
  options.workspace_bytes = workspaceBytes;
}

void defineTensors(nb::module_ &module) { module.def("are_plain", arePlain); }

} // namespace kiln
