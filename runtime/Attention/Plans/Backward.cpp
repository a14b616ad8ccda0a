#include "runtime/Attention/Plans/Backward.h"

#include "runtime/Attention/Checks.h"
#include "runtime/Attention/Plans/BlockMask.h"
#include "runtime/Attention/Plans/Converter.h"
#include "runtime/Attention/Run/Status.h"
#include "runtime/Devices/Overlap.h"

namespace kiln::attention {

struct BackwardPlan::Kernels {
  explicit Kernels(const BackwardConfiguration &given)
      : Kernels(given, targetOf(given.forward.device())) {}

  Kernels(const BackwardConfiguration &given, Target target)
      : Kernels(given, target, {modules(given, target), given.forward.device()}) {}

  Kernels(const BackwardConfiguration &given, Target target, Loader loader)
      : gradients(given, target, loader), converter(given, loader), status(given.forward) {}

  static std::vector<Module> modules(const BackwardConfiguration &given, Target target) {
    std::vector all = GradientKernels::modules(given, target);
    std::ranges::copy(Converter::modules(given), std::back_inserter(all));
    return all;
  }

  GradientKernels gradients;
  Converter converter;
  Status status;
};

struct BackwardPlan::Layout {
  Shape shape;
  Tensor counters;
  Converter::Room room;
};

BackwardPlan::BackwardPlan(BackwardOptions given, Lookup lookup)
    : options(std::move(given.forward)), backward(given.backward),
      kernels(kernelsFor<Kernels>(configure(given.prefersOnePass, given.cutsGroups), lookup)) {
  if (backward.deterministic && kernels->gradients.learn())
    refuse("score_mod: the gradients of what it captures are summed in no fixed order, but the "
           "plan is deterministic");
}

BackwardConfiguration BackwardPlan::configure(bool prefersOnePass, bool cutsGroups) {
  options.expectBackward();
  uint32_t &gradients = backward.gradients;
  if (gradients == 0)
    gradients = KILN_GRADIENT_Q | KILN_GRADIENT_K | KILN_GRADIENT_V;
  if (gradients >= 2 * KILN_GRADIENT_SINKS)
    refuse("gradients: {} has a flag that is no kiln_gradient", gradients);
  if ((gradients & KILN_GRADIENT_BIAS) != 0 && !options.compiled.has("bias"))
    refuse("bias: its gradient is wanted, but there is none");
  if ((gradients & KILN_GRADIENT_SINKS) != 0 && !options.has_sinks)
    refuse("sinks: their gradient is wanted, but there are none");

  kiln_dtype &incoming = backward.out_gradient_dtype;
  if (incoming == kiln_dtype{})
    incoming = options.precision ? options.out_dtype : options.dtype;
  if (options.isInFp8())
    expectFloats("out_gradient_dtype", incoming);
  else if (incoming != options.dtype)
    refuse("out_gradient_dtype: expected {}, got {}", spell(options.dtype), spell(incoming));
  const int32_t block = backward.out_gradient_block;
  if (atLeast("out_gradient_block", block, 0) > 0)
    expectFp8Inputs("out_gradient_block", incoming);

  const Configuration &forward = options.compiled;
  BackwardConfiguration configuration{
      .forward = forward,
      .gradients = gradients,
      .incomingDtype = incoming,
      .incomingDescaling = descalingOf(incoming, block),
      .narrowsAgain = forward.narrows && !options.has_narrowed,
      // They have no share if the gradients of each row's scores add up to zero.
      .hasCentres = forward.narrows && (forward.restoresShift || !backward.has_all_keys),
      .prefersOnePass = prefersOnePass,
      .cutsGroups = cutsGroups};
  if (configuration.quantizesIncoming())
    configuration.incomingDescaling = descalingOf(KILN_DTYPE_E4M3, KILN_NARROW_BLOCK);
  if (configuration.scatters() && backward.deterministic)
    refuse("key_indices: the gradients of k and v are summed in no fixed order, but the plan is "
           "deterministic");
  return configuration;
}

const kiln_image *BackwardPlan::image(size_t index) const {
  return kernels->gradients.image(index);
}

BackwardPlan::Layout BackwardPlan::layOut(Operands &operands, const Arguments &forward,
                                          const kiln_backward_arguments &arguments,
                                          Workspace &workspace) const {
  const Shape shape = takeProblem(operands, options, StandIns(forward).arguments);
  const Tensor counters = Launches::carve(workspace, true);
  const Axes terms{shape.querySlabs, shape.heads, {"terms", 2}, shape.queries};
  if (arguments.row_terms)
    operands.write("row_terms", takeOutput("row_terms", arguments.row_terms, terms));
  else
    operands.pass("row_terms", workspace.carve(KILN_DTYPE_F32, terms));
  kernels->gradients.provide(operands, options, shape, workspace);
  provideKeyBlocks(operands, options, shape, forward, workspace);
  provideBlockLists(operands, options, shape, Listed::Queries,
                    {arguments.q_num_blocks, arguments.q_indices, arguments.full_q_num_blocks,
                     arguments.full_q_indices},
                    workspace);
  return {shape, counters,
          kernels->converter.provide(operands, options, shape, forward, workspace)};
}

size_t BackwardPlan::workspaceBytes(const Arguments &forward,
                                    const kiln_backward_arguments &arguments) const {
  Operands operands;
  Workspace workspace(options.device);
  layOut(operands, forward, arguments, workspace);
  return workspace.bytes();
}

size_t BackwardPlan::workspaceBytes(int64_t slabs, int64_t queries, int64_t heads) const {
  Workspace workspace(options.device);
  Launches::carve(workspace, true);
  workspace.carve(KILN_DTYPE_F32,
                  {{"batch", slabs}, {"heads", heads}, {"terms", 2}, {"queries", queries}});
  kernels->gradients.carveSums(workspace, options, slabs, queries, heads);
  return workspace.bytes();
}

void BackwardPlan::takeForwardResults(Operands &operands, const Shape &shape,
                                      const Arguments &forward,
                                      const kiln_backward_arguments &arguments) const {
  const Axes outs{shape.querySlabs, shape.queries, shape.heads, shape.valueDim};
  const Axes rows{shape.querySlabs, shape.heads, shape.queries};
  const auto rowsIf = [&](bool isGiven, const char *name, const kiln_tensor *tensor) {
    return isGiven ? take(name, tensor, rows) : nothing(name, KILN_DTYPE_F32, options.device, 3);
  };
  operands.read("out", take("out", forward.out, outs));
  if (isAnnounced("remainder", forward.remainder, options.has_remainder, "has_remainder"))
    operands.read("remainder.lost", take("remainder", forward.remainder, outs));
  operands.read("out_gradient", take("out_gradient", arguments.out_gradient, outs));
  if (arguments.out_gradient_descale && !isFp8(backward.out_gradient_dtype))
    refuse("out_gradient_descale: it is for an out_gradient in fp8");
  takeDescale("out_gradient_descale", arguments.out_gradient_descale, shape.ofQueries(options),
              backward.out_gradient_block)
      .addTo(operands, "incoming_descale", Operands::Use::Read);

  operands.read("lse", rowsIf(!options.isDelayed, "lse", forward.lse));
  if (arguments.lse_gradient && backward.has_all_keys)
    refuse("lse_gradient: the plan's has_all_keys promises that there is none");
  operands.pass("has_all_scores", int64_t{backward.has_all_keys && !options.has_sinks});
  operands.read("lse_gradient",
                rowsIf(arguments.lse_gradient != nullptr, "lse_gradient", arguments.lse_gradient));
}

void BackwardPlan::takeGradients(Operands &operands, const Shape &shape,
                                 const kiln_backward_arguments &arguments) const {
  const auto wants = [&](kiln_gradient flag, const char *name, const kiln_tensor *given) {
    return isAnnounced(name, given, (backward.gradients & flag) != 0, "gradients");
  };
  const kiln_dtype dtype = options.isDelayed ? backward.out_gradient_dtype : options.out_dtype;
  const auto write = [&](kiln_gradient flag, const char *name, const kiln_tensor *given,
                         Axes axes) {
    const bool isSum = options.has_key_indices && (flag & (KILN_GRADIENT_K | KILN_GRADIENT_V)) != 0;
    operands.write(isSum ? Name("key_sums") / Name::of(name) : Name::of(name),
                   wants(flag, name, given)
                       ? takeOutput(name, given, axes)
                       : nothing(name, isSum ? KILN_DTYPE_F32 : dtype, options.device,
                                 static_cast<int>(axes.size())));
  };
  write(KILN_GRADIENT_Q, "q_gradient", arguments.q_gradient,
        {shape.querySlabs, shape.queries, shape.heads, shape.headDim});
  write(KILN_GRADIENT_K, "k_gradient", arguments.k_gradient,
        {shape.keySlabs, shape.keys, shape.kvHeads, shape.headDim});
  write(KILN_GRADIENT_V, "v_gradient", arguments.v_gradient,
        {shape.keySlabs, shape.keys, shape.kvHeads, shape.valueDim});
  write(KILN_GRADIENT_SINKS, "sinks_gradient", arguments.sinks_gradient, {shape.heads});

  if (!wants(KILN_GRADIENT_BIAS, "bias_gradient", arguments.bias_gradient))
    return;
  const Axis keys{"keys", operands["score.bias"].shape[3]};
  const Tensor &sums = operands.write(
      "score.bias_gradient", broadcast("bias_gradient", arguments.bias_gradient,
                                       {shape.querySlabs, shape.heads, shape.queries, keys}));
  if (backward.deterministic && Footprint(sums).overlapsItself())
    refuse("bias_gradient: one that broadcasts is summed in no fixed order, but the plan is "
           "deterministic; give it every axis in full, and sum it afterwards");
}

void BackwardPlan::run(Operands &operands, const Arguments &forward,
                       const kiln_backward_arguments &arguments,
                       const kiln_launch_options &launch) const {
  Workspace workspace(options.device, launch);
  const auto [shape, counters, room] = layOut(operands, forward, arguments, workspace);
  takeForwardResults(operands, shape, forward, arguments);
  takeGradients(operands, shape, arguments);
  operands.expectApart();
  workspace.check();
  StatusWords words{};
  operands.pass("status", kernels->status.view(words));

  Launches launches(counters);
  Operands converted(&operands);
  kernels->converter.addBefore(launches, operands, converted, options, shape, room);
  kernels->gradients.add(launches, converted, options, shape);
  kernels->converter.addAfter(launches, operands, room);
  launches.enqueue(launch);
  kernels->status.report(words);
}

} // namespace kiln::attention
