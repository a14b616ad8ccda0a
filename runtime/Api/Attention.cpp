// <kiln/attention.h>
#include "runtime/Api/Boundary.h"
#include "runtime/Attention/Plans/Backward.h"
#include "runtime/Attention/Plans/Dropout.h"
#include "runtime/Attention/Plans/Forward.h"

struct kiln_plan : kiln::attention::ForwardPlan {
  using ForwardPlan::ForwardPlan;
};

struct kiln_backward_plan : kiln::attention::BackwardPlan {
  using BackwardPlan::BackwardPlan;
};

struct kiln_dropout_plan : kiln::attention::DropoutPlan {
  using DropoutPlan::DropoutPlan;
};

using namespace kiln;

namespace {

attention::Options statedBy(const kiln_plan_options *options, const char *name) {
  return attention::Options(attention::Values::of(sized(options, name)));
}

template <typename T>
T orDefaults(const T *options, const char *name) {
  return options ? sized(options, name) : T{};
}

kiln_plan_arguments whole(const kiln_plan_arguments *given, const char *name) {
  const kiln_plan_arguments arguments = sized(given, name);
  if (arguments.narrowed)
    sized(arguments.narrowed, "narrowed");
  return arguments;
}

} // namespace

bool kiln_needs_strided(const kiln_tensor *tensor) {
  return tensor && attention::needsStrided(*tensor);
}

// ---- Forward

kiln_status kiln_plan_for(const kiln_plan_options *options, const kiln_plan_arguments *arguments,
                          kiln_plan **plan) {
  return create(plan, "plan", [&] {
    return new kiln_plan(
        attention::planForward(orDefaults(options, "options"), whole(arguments, "arguments")),
        attention::Lookup::Remembered);
  });
}

kiln_status kiln_plan_create(const kiln_plan_options *options, kiln_plan **plan) {
  return create(plan, "plan", [&] {
    return new kiln_plan(statedBy(options, "options"), attention::Lookup::Anew);
  });
}

void kiln_plan_destroy(kiln_plan *plan) { delete plan; }

const kiln_image *kiln_plan_image(const kiln_plan *plan) { return &plan->image(); }

kiln_status kiln_plan_workspace_bytes_of(const kiln_plan *plan,
                                         const kiln_plan_arguments *arguments, size_t *bytes) {
  return guard([&] {
    *nonNull(bytes, "bytes") = nonNull(plan, "plan")->workspaceBytes(whole(arguments, "arguments"));
  });
}

size_t kiln_plan_workspace_bytes(const kiln_plan *plan) { return plan->workspaceBytes(0, 0, 0); }

size_t kiln_plan_workspace_bytes_for(const kiln_plan *plan, int64_t batch, int64_t queries,
                                     int64_t heads) {
  return plan->workspaceBytes(batch, queries, heads);
}

kiln_status kiln_plan_run(const kiln_plan *plan, const kiln_plan_arguments *arguments,
                          const kiln_launch_options *options) {
  return guard([&] {
    attention::Operands operands;
    nonNull(plan, "plan")->run(operands, whole(arguments, "arguments"), launchOptions(options));
  });
}

kiln_status kiln_plan_step(const kiln_plan *plan, const kiln_plan_arguments *arguments,
                           const kiln_launch_options *options) {
  return guard([&] {
    nonNull(plan, "plan")->planStep(whole(arguments, "arguments"), launchOptions(options));
  });
}

// ---- Backward

kiln_status kiln_backward_plan_for(const kiln_backward_options *options,
                                   const kiln_backward_arguments *arguments,
                                   kiln_backward_plan **plan) {
  return create(plan, "plan", [&] {
    const kiln_backward_options backward = orDefaults(options, "options");
    const kiln_backward_arguments tensors = sized(arguments, "arguments");
    return new kiln_backward_plan(
        attention::planBackward(orDefaults(backward.forward, "forward"), backward,
                                whole(tensors.forward, "forward"), tensors),
        attention::Lookup::Remembered);
  });
}

kiln_status kiln_backward_plan_create(const kiln_backward_options *options,
                                      kiln_backward_plan **plan) {
  return create(plan, "plan", [&] {
    const kiln_backward_options backward = sized(options, "options");
    return new kiln_backward_plan({statedBy(backward.forward, "forward"), backward},
                                  attention::Lookup::Anew);
  });
}

void kiln_backward_plan_destroy(kiln_backward_plan *plan) { delete plan; }

const kiln_image *kiln_backward_plan_image(const kiln_backward_plan *plan, size_t index) {
  return plan->image(index);
}

kiln_status kiln_backward_plan_workspace_bytes_of(const kiln_backward_plan *plan,
                                                  const kiln_backward_arguments *arguments,
                                                  size_t *bytes) {
  return guard([&] {
    const kiln_backward_arguments backward = sized(arguments, "arguments");
    *nonNull(bytes, "bytes") =
        nonNull(plan, "plan")->workspaceBytes(whole(backward.forward, "forward"), backward);
  });
}

size_t kiln_backward_plan_workspace_bytes(const kiln_backward_plan *plan, int64_t batch,
                                          int64_t queries, int64_t heads) {
  return plan->workspaceBytes(batch, queries, heads);
}

kiln_status kiln_backward_plan_run(const kiln_backward_plan *plan,
                                   const kiln_backward_arguments *arguments,
                                   const kiln_launch_options *options) {
  return guard([&] {
    const kiln_backward_arguments backward = sized(arguments, "arguments");
    attention::Operands operands;
    nonNull(plan, "plan")
        ->run(operands, whole(backward.forward, "forward"), backward, launchOptions(options));
  });
}

// ---- Dropout's mask

kiln_status kiln_dropout_plan_create(const kiln_dropout_options *options,
                                     kiln_dropout_plan **plan) {
  return create(plan, "plan", [&] { return new kiln_dropout_plan(sized(options, "options")); });
}

void kiln_dropout_plan_destroy(kiln_dropout_plan *plan) { delete plan; }

size_t kiln_dropout_plan_workspace_bytes(const kiln_dropout_plan *plan) {
  return plan->launcher().workspaceBytes();
}

kiln_status kiln_dropout_plan_run(const kiln_dropout_plan *plan,
                                  const kiln_dropout_arguments *arguments,
                                  const kiln_launch_options *options) {
  return guard(
      [&] { nonNull(plan, "plan")->run(sized(arguments, "arguments"), launchOptions(options)); });
}
