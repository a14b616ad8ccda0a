#include "runtime/Attention/Run/Tensors.h"

#include <bit>
#include <vector>

#include <kiln/kiln.hpp>

#include "runtime/Devices/Launcher.h"
#include "runtime/Devices/Overlap.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {
namespace {

[[noreturn]] void refuseShape(const char *name, const kiln_tensor &given, Axes axes,
                              bool broadcasts) {
  std::vector<std::string> names, extents;
  for (const Axis &axis : axes) {
    if (axis.name) {
      names.emplace_back(axis.name);
      extents.push_back(axis.exact ? std::to_string(axis.extent) : "any");
    }
  }
  if (given.rank < 0 || given.rank > KILN_MAX_RANK)
    refuse("{}: expected rank {}, got {}", name, names.size(), given.rank);
  refuse("{}: expected {} ({}) = ({}), got ({})", name,
         broadcasts ? "a shape that broadcasts to" : "the shape", fmt::join(names, ", "),
         fmt::join(extents, ", "), fmt::join(std::span(given.shape, given.rank), ", "));
}

Tensor fit(const char *name, const kiln_tensor *given, Axes axes, bool broadcasts) {
  if (!given)
    refuse("{}: expected a tensor, got null", name);
  const auto named = std::ranges::count_if(axes, [](const Axis &axis) { return axis.name; });
  if (given->rank > named || given->rank < (broadcasts ? 0 : named))
    refuseShape(name, *given, axes, broadcasts);

  Tensor view{{given->data, given->dtype, given->device}, name};
  int64_t next = given->rank - named;
  for (const Axis &axis : axes) {
    const int64_t from = axis.name ? next++ : -1;
    if (from < 0 || (broadcasts && given->shape[from] == 1)) {
      view.shape[view.rank++] = axis.extent;
      continue;
    }
    if (axis.exact && given->shape[from] != axis.extent)
      refuseShape(name, *given, axes, broadcasts);
    view.strides[view.rank] = given->strides[from];
    view.shape[view.rank++] = given->shape[from];
  }
  return view;
}

} // namespace

bool Tensor::empty() const { return std::count(shape, shape + rank, 0) != 0; }

Tensor Tensor::columns(int64_t first, int64_t count) const {
  Tensor part = *this;
  part.shape[rank - 1] = count;
  if (const auto *type = std::ranges::find(kDtypes, dtype, &Dtype::code);
      data && type != kDtypes.end())
    part.data = static_cast<char *>(data) + first * strides[rank - 1] * type->bytes;
  return part;
}

Tensor take(const char *name, const kiln_tensor *given, Axes axes) {
  return fit(name, given, axes, false);
}

Tensor takeOutput(const char *name, const kiln_tensor *given, Axes axes) {
  const Tensor view = take(name, given, axes);
  if (Footprint(view).overlapsItself())
    refuse("{}: an output must not overlap itself, but it has the strides ({})", name,
           fmt::join(std::span(given->strides, given->rank), ", "));
  return view;
}

Tensor broadcast(const char *name, const kiln_tensor *given, Axes axes) {
  return fit(name, given, axes, true);
}

/// With one axis more, along which lie each element's `parts`.
static Tensor takenApart(Tensor whole, kiln_dtype part, int parts) {
  for (int64_t &stride : std::span(whole.strides, whole.rank))
    stride = static_cast<int64_t>(static_cast<uint64_t>(stride) * parts);
  whole.dtype = part;
  whole.strides[whole.rank] = 1;
  whole.shape[whole.rank++] = parts;
  return whole;
}

Tensor inWords(const Tensor &integers) {
  if (integers.dtype != KILN_DTYPE_I32 && integers.dtype != KILN_DTYPE_I64)
    refuse("{}: expected dtype i32 or i64, got {}", integers.name, spell(integers.dtype));
  return takenApart(integers, KILN_DTYPE_I32, integers.dtype == KILN_DTYPE_I64 ? 2 : 1);
}

Tensor inHalves(const Tensor &floats) {
  if (floats.dtype != KILN_DTYPE_F32 && floats.dtype != KILN_DTYPE_F16 &&
      floats.dtype != KILN_DTYPE_BF16)
    refuse("{}: expected dtype f32, f16 or bf16, got {}", floats.name, spell(floats.dtype));
  return takenApart(floats, KILN_DTYPE_I16, floats.dtype == KILN_DTYPE_F32 ? 2 : 1);
}

Tensor reshaped(const Tensor &flat, std::initializer_list<int64_t> extents) {
  return {denseTensor(flat.data, flat.dtype, flat.device, extents), flat.name};
}

Tensor nothing(const char *name, kiln_dtype dtype, kiln_device device, int rank) {
  return {{nullptr, dtype, device, rank}, name};
}

bool isAnnounced(const char *name, const void *given, bool planned, const char *option) {
  if (given && !planned)
    refuse("{}: it is given, but the plan's {} does not announce it", name, option);
  if (planned && !given)
    refuse("{}: it is null, but the plan's {} announces it", name, option);
  return planned;
}

bool needsStrided(const kiln_tensor &tensor) {
  const auto *dtype = std::ranges::find(kDtypes, tensor.dtype, &Dtype::code);
  if (dtype == kDtypes.end() || tensor.rank < 1 || tensor.rank > KILN_MAX_RANK ||
      Tensor{tensor}.empty())
    return false;
  return !hasPlainRows(tensor) || (tensor.device.type != KILN_DEVICE_CPU &&
                                   (std::bit_cast<uintptr_t>(tensor.data) % kBulkAlignment != 0 ||
                                    misalignedStride(tensor, *dtype, kBulkAlignment)));
}

bool isStartOf(const kiln_tensor &whole, const kiln_tensor &part) {
  return whole.dtype == part.dtype &&
         coincide(Tensor{whole}.columns(0, part.shape[part.rank - 1]), part);
}

} // namespace kiln::attention
