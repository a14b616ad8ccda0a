// <kiln/attention.h> for Python, which gives each struct as a dict with the names of its fields.

#include <algorithm>
#include <array>
#include <forward_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "python/Native.h"

namespace kiln {
namespace {

/// Not copyable, since it points into itself.
class Options {
public:
  explicit Options(const nb::dict &fields) {
    const auto read = [&](const char *name, auto &field) { readField(fields, name, field); };
#define KILN_READ(field) read(#field, options.field)
    KILN_READ(dtype), KILN_READ(head_dim), KILN_READ(value_dim), KILN_READ(causal);
    KILN_READ(query_layout), KILN_READ(key_layout), KILN_READ(page_size), KILN_READ(strided);
    KILN_READ(fold_heads), KILN_READ(chunk), KILN_READ(top_left), KILN_READ(softcap);
    KILN_READ(dropout), KILN_READ(min_seqlen_q), KILN_READ(mask_kind), KILN_READ(bias_dtype);
    KILN_READ(has_seqused_q), KILN_READ(has_seqused_k), KILN_READ(has_last_page_len);
    KILN_READ(has_offsets), KILN_READ(has_alibi_slopes), KILN_READ(has_sinks);
    KILN_READ(has_statistics), KILN_READ(has_remainder), KILN_READ(has_score_shift);
    KILN_READ(out_dtype), KILN_READ(has_out_scale), KILN_READ(descale_blocks.q);
    KILN_READ(descale_blocks.k), KILN_READ(descale_blocks.v);
    KILN_READ(splits), KILN_READ(split_keys), KILN_READ(few_rows), KILN_READ(kv_dtype);
    KILN_READ(has_qv), KILN_READ(has_cache_batch_idx), KILN_READ(has_cache_leftpad);
    KILN_READ(cp_world_size), KILN_READ(cp_rank), KILN_READ(mods_gather), KILN_READ(block_mask);
#undef KILN_READ
    read("left", window.left), read("right", window.right);
    read("leading_keys", window.leading_keys), read("scale", scale);
    read("score_mod", scoreMod), read("mask_mod", maskMod);
    options.score_mod = orNull(scoreMod), options.mask_mod = orNull(maskMod);
    options.device = toDevice(nb::cast<int32_t>(fields["device"]));
    options.scale = scale ? &*scale : nullptr;
  }
  Options(const Options &) = delete;
  Options &operator=(const Options &) = delete;

  const kiln_plan_options *get() const { return &options; }

private:
  std::optional<float> scale;
  std::optional<std::string> scoreMod, maskMod;
  kiln_window window{};
  kiln_plan_options options{.struct_size = sizeof(kiln_plan_options), .window = &window};
};

#define KILN_FIELD(name) {#name, &kiln_plan_arguments::name}
constexpr auto kForwardFields =
    std::to_array<Field<kiln_plan_arguments>>({KILN_FIELD(q),
                                               KILN_FIELD(k),
                                               KILN_FIELD(v),
                                               KILN_FIELD(out),
                                               KILN_FIELD(lse),
                                               KILN_FIELD(cu_seqlens_q),
                                               KILN_FIELD(cu_seqlens_k),
                                               KILN_FIELD(seqused_q),
                                               KILN_FIELD(seqused_k),
                                               KILN_FIELD(block_table),
                                               KILN_FIELD(page_indptr),
                                               KILN_FIELD(page_indices),
                                               KILN_FIELD(last_page_len),
                                               KILN_FIELD(mask),
                                               KILN_FIELD(mask_bits),
                                               KILN_FIELD(mask_offsets),
                                               KILN_FIELD(bias),
                                               KILN_FIELD(alibi_slopes),
                                               KILN_FIELD(sinks),
                                               KILN_FIELD(dropout_seed),
                                               KILN_FIELD(highest),
                                               KILN_FIELD(total),
                                               KILN_FIELD(remainder),
                                               KILN_FIELD(q_descale),
                                               KILN_FIELD(k_descale),
                                               KILN_FIELD(v_descale),
                                               KILN_FIELD(out_scale),
                                               KILN_FIELD(qv),
                                               KILN_FIELD(cache_batch_idx),
                                               KILN_FIELD(cache_leftpad),
                                               KILN_FIELD(cp_seqused_k),
                                               KILN_FIELD(kv_num_blocks),
                                               KILN_FIELD(kv_indices),
                                               KILN_FIELD(full_kv_num_blocks),
                                               KILN_FIELD(full_kv_indices),
                                               KILN_FIELD(score_shift)});
#undef KILN_FIELD

#define KILN_FIELD(name) {#name, &kiln_backward_arguments::name}
constexpr auto kBackwardFields = std::to_array<Field<kiln_backward_arguments>>(
    {KILN_FIELD(out_gradient), KILN_FIELD(lse_gradient), KILN_FIELD(q_gradient),
     KILN_FIELD(k_gradient), KILN_FIELD(v_gradient), KILN_FIELD(bias_gradient),
     KILN_FIELD(sinks_gradient), KILN_FIELD(row_terms), KILN_FIELD(out_gradient_descale),
     KILN_FIELD(q_num_blocks), KILN_FIELD(q_indices), KILN_FIELD(full_q_num_blocks),
     KILN_FIELD(full_q_indices), KILN_FIELD(key_centres)});
#undef KILN_FIELD

#define KILN_FIELD(name) {#name, &kiln_narrow_arguments::name}
constexpr auto kNarrowFields = std::to_array<Field<kiln_narrow_arguments>>(
    {KILN_FIELD(q), KILN_FIELD(k), KILN_FIELD(v), KILN_FIELD(q_descale), KILN_FIELD(k_descale),
     KILN_FIELD(v_descale), KILN_FIELD(key_centres), KILN_FIELD(score_shift)});
#undef KILN_FIELD

/// Those of one run, forward or backward. They come before its plan, which depends on their
/// strides.
class Arguments {
public:
  Arguments(const nb::dict &descriptions, int64_t queryOffset, int64_t keyOffset) {
    forward.query_offset = queryOffset;
    forward.key_offset = keyOffset;
    for (const auto &[key, description] : descriptions) {
      const auto name = nb::cast<std::string_view>(key);
      if (name.find('.') != std::string_view::npos) {
        capture(name, description);
        continue;
      }
      const kiln_tensor *tensor = &(tensors.at(count++) = toTensor(description));
      if (!place(forward, kForwardFields, name, tensor) &&
          !place(backward, kBackwardFields, name, tensor))
        throw nb::key_error(std::string(name).c_str());
    }
  }
  Arguments(const Arguments &) = delete;
  Arguments &operator=(const Arguments &) = delete;

  /// Those of a forward run, with new addresses for the tensors in the order that they were given.
  Arguments(const Arguments &model, const nb::list &addresses) : forward(model.forward) {
    for (const nb::handle address : addresses) {
      tensors.at(count) = model.tensors.at(count);
      tensors[count++].data = toPointer(nb::cast<uintptr_t>(address));
    }
    for (const auto &field : kForwardFields)
      if (const kiln_tensor *&tensor = forward.*field.member)
        tensor = &tensors[tensor - model.tensors.data()];
  }

  bool strided() const {
    return std::ranges::any_of(std::array{forward.q, forward.k, forward.v, forward.out,
                                          forward.remainder, forward.qv, backward.out_gradient,
                                          backward.q_gradient, backward.k_gradient,
                                          backward.v_gradient},
                               kiln_needs_strided);
  }

  kiln_plan_arguments forward{.struct_size = sizeof(kiln_plan_arguments)};
  kiln_backward_arguments backward{sizeof(kiln_backward_arguments), &forward};

private:
  void capture(std::string_view name, nb::handle value) {
    auto &[text, tensor] = captured.emplace_front(name, kiln_tensor{});
    captures.push_back({text.c_str(), toArgument(value, tensor)});
    forward.captures = captures.data(), forward.capture_count = captures.size();
  }

  std::array<kiln_tensor, kForwardFields.size() + kBackwardFields.size()> tensors;
  size_t count = 0;
  std::vector<kiln_capture> captures;
  std::forward_list<std::pair<std::string, kiln_tensor>> captured; ///< What they point to.
};

class Plan {
public:
  explicit Plan(const nb::dict &fields) {
    const Options options(fields);
    device = options.get()->device;
    plan = create(kiln_plan_destroy, kiln_plan_create, options.get());
  }

  size_t workspaceBytes(int64_t batch, int64_t queries, int64_t heads) const {
    return kiln_plan_workspace_bytes_for(plan.get(), batch, queries, heads);
  }
  std::string fp8Report() const { return text(kiln_image_fp8, kiln_plan_image(plan.get())); }

  void run(const Arguments &arguments, uintptr_t stream, uintptr_t workspace, size_t bytes) const {
    checkEarlierCalls(device);
    const kiln_launch_options options = launchOptions(stream, workspace, bytes);
    call(kiln_plan_run, plan.get(), &arguments.forward, &options);
  }

  /// Runs nothing if an address is aligned otherwise than the model's, whose plan may not suit it.
  bool runAt(const Arguments &model, const nb::list &addresses, uintptr_t stream,
             uintptr_t workspace, size_t bytes) const {
    const Arguments arguments(model, addresses);
    if (arguments.strided() != model.strided())
      return false;
    run(arguments, stream, workspace, bytes);
    return true;
  }

private:
  kiln_device device;
  Owned<kiln_plan> plan{nullptr, nullptr};
};

/// Its runs give row_terms.
class BackwardPlan {
public:
  BackwardPlan(const nb::dict &fields, uint32_t gradients, bool deterministic, int incomingDtype,
               int32_t incomingBlock, bool hasKeyCentres) {
    const Options forward(fields);
    device = forward.get()->device;
    const kiln_backward_options options{sizeof options,
                                        forward.get(),
                                        gradients,
                                        deterministic,
                                        static_cast<kiln_dtype>(incomingDtype),
                                        incomingBlock,
                                        hasKeyCentres};
    plan = create(kiln_backward_plan_destroy, kiln_backward_plan_create, &options);
  }

  size_t workspaceBytes() const { return kiln_backward_plan_workspace_bytes(plan.get(), 0, 0, 0); }

  void run(const Arguments &arguments, uintptr_t stream, uintptr_t workspace) const {
    checkEarlierCalls(device);
    const kiln_launch_options options = launchOptions(stream, workspace, workspaceBytes());
    call(kiln_backward_plan_run, plan.get(), &arguments.backward, &options);
  }

private:
  kiln_device device;
  Owned<kiln_backward_plan> plan{nullptr, nullptr};
};

class NarrowPlan {
public:
  explicit NarrowPlan(const nb::dict &fields)
      : plan(create(kiln_narrow_plan_destroy, kiln_narrow_plan_create, Options(fields).get())) {}

  size_t workspaceBytes() const { return kiln_narrow_plan_workspace_bytes(plan.get()); }

  void run(const Arguments &given, const nb::dict &results, uintptr_t stream,
           uintptr_t workspace) const {
    checkEarlierCalls(given.forward.q->device);
    runWith(kiln_narrow_plan_run, plan.get(), kNarrowFields, results,
            launchOptions(stream, workspace, workspaceBytes()), {.attention = &given.forward});
  }

private:
  Owned<kiln_narrow_plan> plan;
};

class DropoutPlan {
public:
  DropoutPlan(int32_t device, int queryLayout, float dropout) {
    const kiln_dropout_options options{sizeof options, toDevice(device),
                                       static_cast<kiln_layout>(queryLayout), dropout};
    plan = create(kiln_dropout_plan_destroy, kiln_dropout_plan_create, &options);
  }

  size_t workspaceBytes() const { return kiln_dropout_plan_workspace_bytes(plan.get()); }

  void run(const Arguments &given, nb::handle kept, uintptr_t stream, uintptr_t workspace) const {
    const kiln_tensor output = toTensor(kept);
    const kiln_dropout_arguments arguments{sizeof arguments, given.forward.dropout_seed,
                                           given.forward.cu_seqlens_q, &output};
    const kiln_launch_options options = launchOptions(stream, workspace, workspaceBytes());
    call(kiln_dropout_plan_run, plan.get(), &arguments, &options);
  }

private:
  Owned<kiln_dropout_plan> plan{nullptr, nullptr};
};

template <typename Class, typename... Parameters>
auto definePlan(nb::module_ &module, const char *name) {
  return nb::class_<Class>(module, name)
      .def(nb::init<Parameters...>())
      .def_prop_ro("workspace_bytes", &Class::workspaceBytes)
      .def("run", &Class::run);
}

} // namespace

void checkEarlierCalls(kiln_device device) {
  if (device.type != KILN_DEVICE_CPU && kiln_device_check(device) != KILN_OK)
    throw nb::value_error((std::string(kiln_last_error()) +
                           ", in an earlier call on this device; this one has not run")
                              .c_str());
}

void defineAttention(nb::module_ &module) {
  module.attr("LAYOUTS") = numbers({{"dense", KILN_LAYOUT_DENSE},
                                    {"packed", KILN_LAYOUT_PACKED},
                                    {"block table", KILN_LAYOUT_BLOCK_TABLE},
                                    {"page list", KILN_LAYOUT_PAGE_LIST}});
  module.attr("MASK_KINDS") = numbers({{"none", KILN_MASK_NONE},
                                       {"bool", KILN_MASK_BOOL},
                                       {"bits", KILN_MASK_BITS},
                                       {"flat bits", KILN_MASK_FLAT_BITS}});
  module.attr("SPLITS") = numbers({{"none", KILN_SPLITS_NONE},
                                   {"balanced", KILN_SPLITS_BALANCED},
                                   {"invariant", KILN_SPLITS_INVARIANT}});
  module.attr("BLOCK_MASKS") = numbers({{"none", KILN_BLOCK_MASK_NONE},
                                        {"given", KILN_BLOCK_MASK_GIVEN},
                                        {"built", KILN_BLOCK_MASK_BUILT}});
  module.attr("MASK_BLOCK") = KILN_MASK_BLOCK;
  module.attr("NARROW_BLOCK") = KILN_NARROW_BLOCK;
  module.attr("GRADIENTS") = numbers({{"q", KILN_GRADIENT_Q},
                                      {"k", KILN_GRADIENT_K},
                                      {"v", KILN_GRADIENT_V},
                                      {"bias", KILN_GRADIENT_BIAS},
                                      {"sinks", KILN_GRADIENT_SINKS}});
  module.def("use_hip", [] { gpuType = KILN_DEVICE_HIP; });
  module.def("has_fnuz", [](int32_t device) {
    bool answer = false;
    call(kiln_device_has_fnuz, toDevice(device), &answer);
    return answer;
  });
  module.def("check", [](int32_t device) { call(kiln_device_check, toDevice(device)); });

  nb::class_<Arguments>(module, "Arguments")
      .def(nb::init<const nb::dict &, int64_t, int64_t>())
      .def_prop_ro("strided", &Arguments::strided);
  nb::class_<Plan>(module, "Plan")
      .def(nb::init<const nb::dict &>())
      .def("workspace_bytes", &Plan::workspaceBytes)
      .def("run", &Plan::run)
      .def("run_at", &Plan::runAt)
      .def("fp8_report", &Plan::fp8Report);
  definePlan<BackwardPlan, const nb::dict &, uint32_t, bool, int, int32_t, bool>(module,
                                                                                 "BackwardPlan");
  definePlan<NarrowPlan, const nb::dict &>(module, "NarrowPlan");
  definePlan<DropoutPlan, int32_t, int, float>(module, "DropoutPlan");
}

} // namespace kiln
