// <kiln/attention.h> for Python. The runtime plans each call.
#include "python/Plans.h"
#include "python/Request.h"
#include "runtime/Attention/Declarations.h"

namespace kiln {
namespace {

auto planAttention(auto make) {
  return planning(make, {{"dtype", "q's dtype"},
                         {"kv_dtype", "k's dtype"},
                         {"bias_dtype", "bias's dtype"},
                         {"out_gradient_dtype", "out_gradient's dtype"},
                         {"head_dim", "q's head_dim"},
                         {"value_dim", "v's value_dim"},
                         {"page_size", "k's page_size"},
                         {"splits", "split"},
                         {"descale_blocks", "descale_block"}});
}

auto planForward(const Request &request) {
  return planAttention([&] {
    return create(kiln_plan_destroy, kiln_plan_for, &request.options, &request.arguments);
  });
}

void run(const Request &request, decltype(kiln_plan_run) *action = kiln_plan_run) {
  const auto plan = planForward(request);
  size_t bytes = 0;
  check(kiln_plan_workspace_bytes_of(plan.get(), &request.arguments, &bytes));
  checkEarlierCalls(request.arguments.q->device);
  Launch(request.arguments.q->device, bytes).run(action, plan.get(), &request.arguments);
}

void attend(const nb::dict &given) { run(Request(given)); }

void planStep(const nb::dict &given) { run(Request(given), kiln_plan_step); }

/// Whether a new out is just like q, which is the quickest tensor to make.
bool isOutLikeQ(const Request &request) {
  const kiln_tensor &q = required(request.arguments.q, "q"),
                    &v = required(request.arguments.v, "v");
  int64_t stride = 1;
  for (int axis = q.rank - 1; axis >= 0; stride *= q.shape[axis--])
    if (q.strides[axis] != stride)
      return false;
  return q.rank > 0 && v.rank > 0 && q.shape[q.rank - 1] == v.shape[v.rank - 1] &&
         q.dtype != KILN_DTYPE_E4M3 && request.options.out_dtype == kiln_dtype{} &&
         request.options.min_seqlen_q == 0;
}

/// Screens the tensors in the pass that reads them. Returns out, or None if one was not plain.
nb::object attendIfPlain(const nb::dict &given, bool isGradEnabled, nb::handle newOut) {
  Request request(given, plainOnly(isGradEnabled));
  Call &call = request.call;
  if (call.isDeclined())
    return nb::none();
  const kiln_tensor *&out = request.arguments.out;
  if (!out)
    out = call.made("out", isOutLikeQ(request) ? emptyLike(call.objectOf(request.arguments.q))
                                               : newOut(given));
  run(request);
  return nb::borrow(call.objectOf(out));
}

/// The report of kiln_image_fp8 on the kernel that `attend` would run.
std::string describeKernel(const nb::dict &given) {
  return text(kiln_image_fp8, kiln_plan_image(planForward(Request(given)).get()));
}

void differentiate(const nb::dict &given) {
  const Request request(given);
  const auto plan = planAttention([&] {
    return create(kiln_backward_plan_destroy, kiln_backward_plan_for, &request.backwardOptions,
                  &request.backwardArguments);
  });
  size_t bytes = 0;
  check(kiln_backward_plan_workspace_bytes_of(plan.get(), &request.backwardArguments, &bytes));
  checkEarlierCalls(required(request.arguments.out, "out").device);
  Launch(request.arguments.out->device, bytes)
      .run(kiln_backward_plan_run, plan.get(), &request.backwardArguments);
}

#define KILN_FIELD(name, ...) {#name, &kiln_dropout_arguments::name, __VA_ARGS__}
constexpr auto kDropoutFields = std::to_array<Field<kiln_dropout_arguments>>(
    {KILN_FIELD(dropout_seed), KILN_FIELD(cu_seqlens_q, kAnyStride), KILN_FIELD(kept)});
#undef KILN_FIELD

void maskDropout(const nb::dict &given) {
  Call call(given);
  const kiln_dropout_arguments arguments = call.tensors(kDropoutFields);
  kiln_dropout_options options;
  clear(options);
  options.device = required(arguments.kept, "kept").device;
  options.query_layout = arguments.cu_seqlens_q ? KILN_LAYOUT_PACKED : KILN_LAYOUT_DENSE;
  options.dropout = static_cast<float>(Argument{"dropout", call["dropout"]}.real());
  const auto plan = rememberedPlan(kiln_dropout_plan_create, kiln_dropout_plan_destroy, options);
  Launch(options.device, kiln_dropout_plan_workspace_bytes(plan.get()))
      .run(kiln_dropout_plan_run, plan.get(), &arguments);
}

} // namespace

void defineAttention(nb::module_ &module) {
  nb::set keywords;
  for (const attention::Option &option : attention::kOptions)
    keywords.add(option.keyword());
  module.attr("KEYWORDS") = nb::frozenset(keywords);
  module.attr("MASK_BLOCK") = KILN_MASK_BLOCK;
  module.attr("NARROW_BLOCK") = KILN_NARROW_BLOCK;
  module.attr("STEP_ROWS") = int{KILN_STEP_ROWS};
  module.attr("STEP_SPARE_COLUMNS") = int{KILN_STEP_SPARE_COLUMNS};
  module.def("attend", attend);
  module.def("plan_step", planStep);
  module.def("attend_if_plain", attendIfPlain);
  module.def("describe_kernel", describeKernel);
  module.def("differentiate", differentiate);
  module.def("mask_dropout", maskDropout);
}

} // namespace kiln
