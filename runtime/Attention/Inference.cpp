#include "runtime/Attention/Inference.h"

#include "runtime/Attention/Run/Tensors.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {
namespace {

template <typename T>
void fillIn(T &option, auto value) {
  if (option == T{})
    option = static_cast<T>(value);
}

int32_t clamped(int64_t extent) {
  return static_cast<int32_t>(std::clamp<int64_t>(extent, 0, INT32_MAX));
}

/// `odd` is given but not announced, or the other way round, because of another option that sets
/// the same field.
void refuseRivalOf(const Option &odd, const Values &values, const Arguments &arguments) {
  const auto isGiven = [&](const Option &option) {
    const auto *place = std::get_if<TensorPlace>(&option.place);
    return place && arguments.**place;
  };
  for (const Option &other : kOptions) {
    if (!isGiven(other) || !other.announced.set ||
        std::string_view(other.announced.field) != odd.announced.field ||
        !other.announced.isSet(values))
      continue;
    if (isGiven(odd))
      refuse("{} and {} exclude each other", odd.name, other.name);
    refuse("{} needs {}", other.name, odd.name);
  }
}

void announce(Values &values, const Arguments &arguments) {
  forEachOption([&]<size_t kRow> {
    if constexpr (kOptions[kRow].announced.set && requires { arguments.*kPlace<kRow>; })
      if (arguments.*kPlace<kRow> && !isOn<kRow>(values))
        kOptions[kRow].announced.set(values);
  });
  forEachOption([&]<size_t kRow> {
    if constexpr (kOptions[kRow].announced.set && kOptions[kRow].form != Form::None)
      if ((arguments.*kPlace<kRow> != nullptr) != isOn<kRow>(values))
        refuseRivalOf(kOptions[kRow], values, arguments);
  });
  values.has_statistics |= arguments.highest != nullptr;
  values.has_remainder |= arguments.remainder != nullptr;
  values.has_narrowed |= arguments.narrowed != nullptr;
}

const kiln_tensor &withRank(const char *name, const kiln_tensor *tensor, kiln_layout layout,
                            const char *offsets) {
  if (!tensor)
    refuse("{}: expected a tensor, got null", name);
  if (tensor->rank != (layout == KILN_LAYOUT_PACKED ? 3 : 4))
    refuse("{} must have 4 axes, or 3 if {} is given, but has {}", name, offsets, tensor->rank);
  return *tensor;
}

} // namespace

bool needStrided(std::initializer_list<const kiln_tensor *> tensors) {
  return std::ranges::any_of(tensors, [](auto *tensor) { return tensor && needsStrided(*tensor); });
}

void inferFromTensors(Values &values, const Arguments &arguments) {
  announce(values, arguments);
  const kiln_tensor &q = withRank("q", arguments.q, values.query_layout, "cu_seqlens_q");
  const kiln_tensor &k = withRank("k", arguments.k, values.key_layout, "cu_seqlens_k");
  const kiln_tensor &v = withRank("v", arguments.v, values.key_layout, "cu_seqlens_k");

  if (values.device.type == KILN_DEVICE_CPU)
    values.device = q.device;
  fillIn(values.dtype, q.dtype);
  if (q.dtype == KILN_DTYPE_F16 || q.dtype == KILN_DTYPE_BF16) {
    values.wide_keys |= values.has_qv && k.dtype == q.dtype && isFp8(v.dtype);
    if (const kiln_dtype cached = values.wide_keys ? v.dtype : k.dtype; isFp8(cached))
      fillIn(values.kv_dtype, cached);
  }
  if (const kiln_tensor *out = arguments.out)
    if (isFp8(out->dtype) || (isWideFloat(out->dtype) && (isFp8(q.dtype) || values.precision)))
      fillIn(values.out_dtype, out->dtype);
  if (arguments.bias)
    fillIn(values.bias_dtype, arguments.bias->dtype);

  fillIn(values.head_dim, clamped(widthOf(q)));
  if (values.value_dim == 0 && widthOf(v) == 0)
    refuse("v: its heads have no width");
  fillIn(values.value_dim, clamped(widthOf(v)));
  if (values.key_layout >= KILN_LAYOUT_BLOCK_TABLE)
    fillIn(values.page_size, clamped(tokensOf(k)));
  if (arguments.kv_indices)
    fillIn(values.block_mask, KILN_BLOCK_MASK_GIVEN);
  values.strided |= needStrided({&q, &k, &v, arguments.qv});
}

} // namespace kiln::attention
