// <kiln/serving.h> for Python, which gives each struct as a dict with the names of its fields.

#include "python/Native.h"

namespace kiln {
namespace {

#define KILN_FIELD(name) {#name, &kiln_append_arguments::name}
constexpr auto kAppendFields = std::to_array<Field<kiln_append_arguments>>(
    {KILN_FIELD(k), KILN_FIELD(v), KILN_FIELD(k_cache), KILN_FIELD(v_cache), KILN_FIELD(positions),
     KILN_FIELD(batch_indices), KILN_FIELD(block_table), KILN_FIELD(page_indptr),
     KILN_FIELD(page_indices), KILN_FIELD(cos), KILN_FIELD(sin), KILN_FIELD(k_descale),
     KILN_FIELD(v_descale)});
#undef KILN_FIELD

#define KILN_FIELD(name) {#name, &kiln_merge_arguments::name}
constexpr auto kMergeFields = std::to_array<Field<kiln_merge_arguments>>(
    {KILN_FIELD(outs), KILN_FIELD(lses), KILN_FIELD(more_outs), KILN_FIELD(more_lses),
     KILN_FIELD(out), KILN_FIELD(lse)});
#undef KILN_FIELD

#define KILN_READ(field) readField(fields, #field, options.field)

class AppendPlan {
public:
  AppendPlan(int32_t index, const nb::dict &fields) : device(toDevice(index)) {
    kiln_append_options options{.struct_size = sizeof options, .device = device};
    KILN_READ(dtype), KILN_READ(cache_dtype), KILN_READ(cache_layout), KILN_READ(rotary);
    KILN_READ(angle_dtype), KILN_READ(keeps_places);
    plan = create(kiln_append_plan_destroy, kiln_append_plan_create, &options);
  }

  void run(const nb::dict &tensors, uintptr_t stream) const {
    checkEarlierCalls(device);
    runWith(kiln_append_plan_run, plan.get(), kAppendFields, tensors, launchOptions(stream, 0, 0));
  }

private:
  kiln_device device;
  Owned<kiln_append_plan> plan{nullptr, nullptr};
};

class MergePlan {
public:
  MergePlan(int32_t device, const nb::dict &fields) {
    kiln_merge_options options{.struct_size = sizeof options, .device = toDevice(device)};
    KILN_READ(dtype), KILN_READ(base_2);
    plan = create(kiln_merge_plan_destroy, kiln_merge_plan_create, &options);
  }

  void run(const nb::dict &tensors, uintptr_t stream) const {
    runWith(kiln_merge_plan_run, plan.get(), kMergeFields, tensors, launchOptions(stream, 0, 0));
  }

private:
  Owned<kiln_merge_plan> plan{nullptr, nullptr};
};

#undef KILN_READ

} // namespace

void defineServing(nb::module_ &module) {
  module.attr("ROTARY") = numbers({{"none", KILN_ROTARY_NONE},
                                   {"halves", KILN_ROTARY_HALVES},
                                   {"interleaved", KILN_ROTARY_INTERLEAVED}});
  nb::class_<AppendPlan>(module, "AppendPlan")
      .def(nb::init<int32_t, const nb::dict &>())
      .def("run", &AppendPlan::run);
  nb::class_<MergePlan>(module, "MergePlan")
      .def(nb::init<int32_t, const nb::dict &>())
      .def("run", &MergePlan::run);
}

} // namespace kiln
