// <kiln/fp8.h> for Python.
#include "python/Plans.h"

namespace kiln {
namespace {

#define KILN_FIELD(name, ...) {#name, &kiln_quantize_arguments::name, __VA_ARGS__}
constexpr auto kQuantizeFields = std::to_array<Field<kiln_quantize_arguments>>(
    {KILN_FIELD(x), KILN_FIELD(out), KILN_FIELD(descale), KILN_FIELD(amax),
     KILN_FIELD(cu_seqlens, kAnyStride), KILN_FIELD(seqused, kAnyStride)});
#undef KILN_FIELD

#define KILN_FIELD(name, ...) {#name, &kiln_fp8_training_arguments::name, __VA_ARGS__}
constexpr auto kTrainingFields =
    std::to_array<Field<kiln_fp8_training_arguments>>({KILN_FIELD(qkv),
                                                       KILN_FIELD(cu_seqlens, kAnyStride),
                                                       KILN_FIELD(philox),
                                                       KILN_FIELD(d_scale_qkv),
                                                       KILN_FIELD(q_scale_s),
                                                       KILN_FIELD(o),
                                                       KILN_FIELD(m),
                                                       KILN_FIELD(z_inv),
                                                       KILN_FIELD(d_scale_o),
                                                       KILN_FIELD(d_scale_s),
                                                       KILN_FIELD(q_scale_o),
                                                       KILN_FIELD(amax_s),
                                                       KILN_FIELD(amax_o),
                                                       KILN_FIELD(d_o),
                                                       KILN_FIELD(d_scale_do),
                                                       KILN_FIELD(q_scale_dp),
                                                       KILN_FIELD(q_scale_dqkv),
                                                       KILN_FIELD(d_qkv),
                                                       KILN_FIELD(amax_dp),
                                                       KILN_FIELD(amax_dqkv),
                                                       KILN_FIELD(d_scale_dp),
                                                       KILN_FIELD(d_scale_dqkv)});
#undef KILN_FIELD

int32_t widthOf(const kiln_tensor &tensor) {
  return tensor.rank == 0
             ? 0
             : static_cast<int32_t>(std::min<int64_t>(tensor.shape[tensor.rank - 1], INT32_MAX));
}

void quantize(const nb::dict &given) {
  Call call(given);
  const kiln_quantize_arguments arguments = call.tensors(kQuantizeFields);
  const kiln_tensor &x = required(arguments.x, "x");
  kiln_quantize_options options;
  clear(options);
  options.device = x.device;
  options.dtype = x.dtype;
  options.out_dtype = arguments.out ? arguments.out->dtype : kiln_dtype{};
  options.head_dim = widthOf(x);
  options.layout = arguments.cu_seqlens ? KILN_LAYOUT_PACKED : KILN_LAYOUT_DENSE;
  options.strided = kiln_needs_strided(&x) || kiln_needs_strided(arguments.out);
  options.has_seqused = arguments.seqused != nullptr;
  if (const std::optional block = call.find("block"))
    options.block = block->count();
  options.rotation = call.flag("rotate") ? KILN_ROTATE_FORTH : KILN_ROTATE_NONE;
  const auto plan =
      rememberedPlan(kiln_quantize_plan_create, kiln_quantize_plan_destroy, options,
                     {{"dtype", "x's dtype"}, {"head_dim", "x's head_dim"}, {"block", "per"}});
  Launch(x.device, kiln_quantize_plan_workspace_bytes(plan.get()))
      .run(kiln_quantize_plan_run, plan.get(), &arguments);
}

void trainInFp8(const nb::dict &given) {
  Call call(given);
  const kiln_fp8_training_arguments arguments = call.tensors(kTrainingFields);
  const kiln_tensor &qkv = required(arguments.qkv, "qkv");
  kiln_fp8_training_options options;
  clear(options);
  options.device = qkv.device;
  options.head_dim = widthOf(qkv);
  options.dropout = static_cast<float>(Argument{"dropout", call["dropout"]}.real());
  options.causal = call.flag("causal");
  options.backward = arguments.d_o != nullptr;
  options.all_e5m2 = arguments.d_o && arguments.d_o->dtype == KILN_DTYPE_E5M2;
  options.strided =
      std::ranges::any_of(std::array{&qkv, arguments.o, arguments.d_o}, kiln_needs_strided);
  const std::optional stated = call.find("scale");
  const bool hasScale = stated.has_value();
  const auto scale = static_cast<float>(hasScale ? stated->real() : 0);
  const auto make = [=]() mutable {
    options.scale = hasScale ? &scale : nullptr;
    return create(kiln_fp8_training_plan_destroy, kiln_fp8_training_plan_create, &options);
  };
  const auto plan = remembered<kiln_fp8_training_plan>(make, {{"head_dim", "qkv's head_dim"}},
                                                       options, hasScale, scale);
  checkEarlierCalls(qkv.device);
  Launch(qkv.device, kiln_fp8_training_plan_workspace_bytes(plan.get(), qkv.shape[0], qkv.shape[2]))
      .run(kiln_fp8_training_plan_run, plan.get(), &arguments);
}

} // namespace

void defineFp8(nb::module_ &module) {
  module.def("quantize", quantize);
  module.def("train_in_fp8", trainInFp8);
}

} // namespace kiln
