#include "runtime/Attention/Plans/Training.h"

#include "runtime/Devices/Device.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {
namespace {

Options attentionFor(const kiln_fp8_training_options &options) {
  if (options.scale && *options.scale == 0)
    refuse("scale: the recipe rounds the scaled gradient of the scores, so it must not be zero");
  return Options(Values::of({.device = options.device,
                             .dtype = KILN_DTYPE_E4M3,
                             .head_dim = options.head_dim,
                             .causal = options.causal,
                             .scale = options.scale,
                             .query_layout = KILN_LAYOUT_PACKED,
                             .key_layout = KILN_LAYOUT_PACKED,
                             .strided = options.strided,
                             .dropout = options.dropout,
                             .out_dtype = KILN_DTYPE_E4M3}),
                 {.isDelayed = true});
}

std::variant<ForwardPlan, BackwardPlan> load(const Options &options, bool backward,
                                             kiln_dtype gradients) {
  if (backward)
    return BackwardPlan({options, {.out_gradient_dtype = gradients}}, Lookup::Anew);
  return ForwardPlan(options, Lookup::Anew);
}

/// Checks the recipe's tensors by the recipe's names, before attention's plans see them.
class RecipeReader {
public:
  RecipeReader(const kiln_plan_options &planned, const kiln_fp8_training_arguments &given)
      : planned(planned), given(given),
        qkv(take("qkv", given.qkv, {any("tokens"), {"3", 3}, any("heads"), width()})),
        inputs(unstack(expect(qkv, KILN_DTYPE_E4M3))),
        descale(number("d_scale_qkv", given.d_scale_qkv)) {
    batch = takeQueryOffsets(operands, KILN_LAYOUT_PACKED, given.cu_seqlens, 1, "cu_seqlens");
    expect(operands["query_layout.offsets"], KILN_DTYPE_I32);
    if (isAnnounced("philox", given.philox, planned.dropout > 0, "dropout"))
      expect(take("philox", given.philox, {{"2", 2}}), KILN_DTYPE_I64);
    expect(take("o", given.o, {tokens(), heads(), width()}), KILN_DTYPE_E4M3);
    highest = forRows("m", given.m, any("queries"));
    reciprocal = forRows("z_inv", given.z_inv, {"queries", highest.shape[2]});
  }

  void run(const ForwardPlan &plan, kiln_dtype, const kiln_launch_options &options) {
    refuseAny("backward", {{"d_o", given.d_o},
                           {"d_scale_do", given.d_scale_do},
                           {"q_scale_dp", given.q_scale_dp},
                           {"q_scale_dqkv", given.q_scale_dqkv},
                           {"d_qkv", given.d_qkv},
                           {"amax_dp", given.amax_dp},
                           {"amax_dqkv", given.amax_dqkv},
                           {"d_scale_dp", given.d_scale_dp},
                           {"d_scale_dqkv", given.d_scale_dqkv}});
    operands.write("statistics.highest", highest);
    operands.write("statistics.reciprocal", reciprocal);
    addScale("statistics", number("q_scale_s", given.q_scale_s), written("amax_s", given.amax_s),
             written("d_scale_s", given.d_scale_s));
    addScale("finish", number("q_scale_o", given.q_scale_o), written("amax_o", given.amax_o),
             written("d_scale_o", given.d_scale_o));
    plan.run(operands, forward(), options);
  }

  void run(const BackwardPlan &plan, kiln_dtype dtype, const kiln_launch_options &options) {
    refuseAny("forward",
              {{"q_scale_o", given.q_scale_o}, {"amax_s", given.amax_s}, {"amax_o", given.amax_o}});
    expect(take("d_o", given.d_o, {tokens(), heads(), width()}), dtype);
    const auto gradients = unstack(
        expect(takeOutput("d_qkv", given.d_qkv, {tokens(), {"3", 3}, heads(), width()}), dtype));
    const Tensor outDescale = number("d_scale_o", given.d_scale_o);
    const Tensor incomingDescale = number("d_scale_do", given.d_scale_do);
    operands.read("statistics.highest", highest);
    operands.read("statistics.reciprocal", reciprocal);
    Descale{broadcast("d_scale_o", &outDescale, {batch, heads(), {}})}.addTo(
        operands, "out_descale", Operands::Use::Read);
    for (const Name hook : {Name("statistics"), Name("round_weights")})
      addScale(hook, number("q_scale_s", given.q_scale_s), written("amax_s", nullptr),
               written("d_scale_s", nullptr));
    addScale("round_gradient", number("q_scale_dp", given.q_scale_dp),
             written("amax_dp", given.amax_dp), written("d_scale_dp", given.d_scale_dp));
    addScale("finish", number("q_scale_dqkv", given.q_scale_dqkv),
             written("amax_dqkv", given.amax_dqkv), written("d_scale_dqkv", given.d_scale_dqkv));
    plan.run(operands, forward(),
             {.out_gradient = given.d_o,
              .q_gradient = &gradients[0],
              .k_gradient = &gradients[1],
              .v_gradient = &gradients[2],
              .out_gradient_descale = &incomingDescale},
             options);
  }

private:
  Axis tokens() const { return {"tokens", qkv.shape[0]}; }
  Axis heads() const { return {"heads", qkv.shape[2]}; }
  Axis width() const { return {"head_dim", planned.head_dim}; }

  Tensor expect(const Tensor &tensor, kiln_dtype dtype) const {
    if (tensor.dtype != dtype)
      refuse("{}: expected dtype {}, got {}", tensor.name, spell(dtype), spell(tensor.dtype));
    if (tensor.device.type != planned.device.type || tensor.device.index != planned.device.index)
      refuse("{}: expected device {}, got {}", tensor.name, spell(planned.device),
             spell(tensor.device));
    return tensor;
  }

  Tensor number(const char *name, const kiln_tensor *tensor) const {
    return expect(takeNumber(name, tensor), KILN_DTYPE_F32);
  }

  Tensor written(const char *name, const kiln_tensor *tensor) const {
    return tensor ? number(name, tensor) : nothing(name, KILN_DTYPE_F32, planned.device, 1);
  }

  /// Each is a single number. An empty `amax` or `descale` is not written.
  void addScale(Name hook, const Tensor &scale, const Tensor &amax, const Tensor &descale) {
    operands.read(hook / "scale", scale);
    operands.pass(hook / "amax", amax);
    operands.pass(hook / "descale", descale);
  }

  Tensor forRows(const char *name, const kiln_tensor *tensor, Axis queries) const {
    Tensor rows = takeOutput(name, tensor, {batch, heads(), queries, {"1", 1}});
    --rows.rank;
    return rows;
  }

  /// The three of (T, 3, H, D) in fp8.
  static std::array<kiln_tensor, 3> unstack(const Tensor &all) {
    std::array<kiln_tensor, 3> parts{};
    for (int index = 0; index < 3; ++index)
      parts[index] = {all.data ? static_cast<char *>(all.data) + index * all.strides[1] : nullptr,
                      all.dtype,
                      all.device,
                      3,
                      {all.shape[0], all.shape[2], all.shape[3]},
                      {all.strides[0], all.strides[2], all.strides[3]}};
    return parts;
  }

  static void
  refuseAny(const char *owner,
            std::initializer_list<std::pair<const char *, const kiln_tensor *>> fields) {
    for (const auto &[name, tensor] : fields)
      if (tensor)
        refuse("{}: only the {} pass has it", name, owner);
  }

  kiln_plan_arguments forward() const {
    return {.q = &inputs[0],
            .k = &inputs[1],
            .v = &inputs[2],
            .out = given.o,
            .cu_seqlens_q = given.cu_seqlens,
            .cu_seqlens_k = given.cu_seqlens,
            .dropout_seed = given.philox,
            .q_descale = &descale,
            .k_descale = &descale,
            .v_descale = &descale};
  }

  const kiln_plan_options &planned;
  const kiln_fp8_training_arguments &given;
  Tensor qkv;
  std::array<kiln_tensor, 3> inputs;
  Tensor descale, highest, reciprocal;
  Axis batch;
  Operands operands;
};

} // namespace

TrainingPlan::TrainingPlan(const kiln_fp8_training_options &given)
    : options(attentionFor(given)),
      gradientDtype(given.all_e5m2 ? KILN_DTYPE_E5M2 : KILN_DTYPE_E4M3),
      pass(load(options, given.backward, gradientDtype)) {}

size_t TrainingPlan::workspaceBytes(int64_t tokens, int64_t heads) const {
  return std::visit([&](const auto &plan) { return plan.workspaceBytes(1, tokens, heads); }, pass);
}

void TrainingPlan::run(const kiln_fp8_training_arguments &arguments,
                       const kiln_launch_options &launch) const {
  RecipeReader reader(options, arguments);
  std::visit([&](const auto &plan) { reader.run(plan, gradientDtype, launch); }, pass);
}

} // namespace kiln::attention
