// <kiln/fp8.h> for Python, which gives each struct as a dict with the names of its fields.

#include <array>
#include <optional>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "python/Native.h"

namespace kiln {
namespace {

#define KILN_FIELD(name) {#name, &kiln_quantize_arguments::name}
constexpr auto kQuantizeFields = std::to_array<Field<kiln_quantize_arguments>>(
    {KILN_FIELD(x), KILN_FIELD(out), KILN_FIELD(descale), KILN_FIELD(amax), KILN_FIELD(cu_seqlens),
     KILN_FIELD(seqused)});
#undef KILN_FIELD

#define KILN_FIELD(name) {#name, &kiln_fp8_training_arguments::name}
constexpr auto kTrainingFields = std::to_array<Field<kiln_fp8_training_arguments>>(
    {KILN_FIELD(qkv),         KILN_FIELD(cu_seqlens),   KILN_FIELD(philox),
     KILN_FIELD(d_scale_qkv), KILN_FIELD(q_scale_s),    KILN_FIELD(o),
     KILN_FIELD(m),           KILN_FIELD(z_inv),        KILN_FIELD(d_scale_o),
     KILN_FIELD(d_scale_s),   KILN_FIELD(q_scale_o),    KILN_FIELD(amax_s),
     KILN_FIELD(amax_o),      KILN_FIELD(d_o),          KILN_FIELD(d_scale_do),
     KILN_FIELD(q_scale_dp),  KILN_FIELD(q_scale_dqkv), KILN_FIELD(d_qkv),
     KILN_FIELD(amax_dp),     KILN_FIELD(amax_dqkv),    KILN_FIELD(d_scale_dp),
     KILN_FIELD(d_scale_dqkv)});
#undef KILN_FIELD

#define KILN_READ(field) readField(fields, #field, options.field)

class QuantizePlan {
public:
  QuantizePlan(int32_t device, const nb::dict &fields) {
    kiln_quantize_options options{.struct_size = sizeof options, .device = toDevice(device)};
    KILN_READ(dtype), KILN_READ(out_dtype), KILN_READ(head_dim), KILN_READ(layout);
    KILN_READ(strided), KILN_READ(has_seqused), KILN_READ(block), KILN_READ(rotation);
    plan = create(kiln_quantize_plan_destroy, kiln_quantize_plan_create, &options);
  }

  size_t workspaceBytes() const { return kiln_quantize_plan_workspace_bytes(plan.get()); }

  void run(const nb::dict &tensors, uintptr_t stream, uintptr_t workspace) const {
    runWith(kiln_quantize_plan_run, plan.get(), kQuantizeFields, tensors,
            launchOptions(stream, workspace, workspaceBytes()));
  }

private:
  Owned<kiln_quantize_plan> plan{nullptr, nullptr};
};

class TrainingPlan {
public:
  TrainingPlan(int32_t index, const nb::dict &fields) : device(toDevice(index)) {
    const auto scale = nb::cast<std::optional<float>>(fields["scale"]);
    kiln_fp8_training_options options{
        .struct_size = sizeof options, .device = device, .scale = scale ? &*scale : nullptr};
    KILN_READ(head_dim), KILN_READ(dropout), KILN_READ(causal), KILN_READ(all_e5m2);
    KILN_READ(strided), KILN_READ(backward);
    plan = create(kiln_fp8_training_plan_destroy, kiln_fp8_training_plan_create, &options);
  }

  size_t workspaceBytes(int64_t tokens, int64_t heads) const {
    return kiln_fp8_training_plan_workspace_bytes(plan.get(), tokens, heads);
  }

  void run(const nb::dict &tensors, uintptr_t stream, uintptr_t workspace, size_t bytes) const {
    checkEarlierCalls(device);
    runWith(kiln_fp8_training_plan_run, plan.get(), kTrainingFields, tensors,
            launchOptions(stream, workspace, bytes));
  }

private:
  kiln_device device;
  Owned<kiln_fp8_training_plan> plan{nullptr, nullptr};
};

#undef KILN_READ

} // namespace

void defineFp8(nb::module_ &module) {
  module.def("cache_fp8", [] { return text(kiln_cache_fp8); });
  module.def("needs_strided", [](nb::handle description) {
    const kiln_tensor tensor = toTensor(description);
    return kiln_needs_strided(&tensor);
  });
  nb::class_<QuantizePlan>(module, "QuantizePlan")
      .def(nb::init<int32_t, const nb::dict &>())
      .def_prop_ro("workspace_bytes", &QuantizePlan::workspaceBytes)
      .def("run", &QuantizePlan::run);
  nb::class_<TrainingPlan>(module, "TrainingPlan")
      .def(nb::init<int32_t, const nb::dict &>())
      .def("workspace_bytes", &TrainingPlan::workspaceBytes)
      .def("run", &TrainingPlan::run);
}

} // namespace kiln
