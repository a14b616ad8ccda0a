#include "runtime/Attention/Plans/GroupParts.h"

#include "runtime/Attention/Run/Limits.h"

namespace kiln::attention {
namespace {

// Times, as the number of queries that a ticket walks over meanwhile.
constexpr double kStepTime = 64, kTicketTime = 128, kPartTime = 192, kLaunchTime = 256;

/// Rows of the parts are aligned for every dtype.
int64_t roomFor(const Tensor &gradient) {
  return divideUp(gradient.shape[kWidth], kBulkAlignment) * kBulkAlignment;
}

int64_t mostElements(const Options &options) {
  return GroupParts::kMostBytes / (options.out_dtype == KILN_DTYPE_F32 ? 4 : 2);
}

} // namespace

Module GroupParts::module(const nlohmann::json &gradients) {
  return {"attention_backward_groups", {{"GRADIENT_T", gradients.at("GRADIENT_T")}}};
}

GroupParts::GroupParts(Step adder, int64_t block, kiln_device device)
    : adder(std::move(adder)), block(block), workers(openDevice(device).workers()) {}

void GroupParts::provide(Operands &operands, const Options &options, const Shape &shape,
                         Workspace &workspace) {
  const double all = static_cast<double>(shape.keySlabs.extent) *
                     static_cast<double>(shape.keys.extent) *
                     static_cast<double>(shape.heads.extent) *
                     (options.compiled.headWidth + options.compiled.valueWidth);
  const auto elements = static_cast<int64_t>(std::min<double>(all, mostElements(options)));
  operands.pass("group_parts", workspace.carve(options.out_dtype, {{"elements", elements}}));
}

int64_t GroupParts::choose(const Options &options, const Shape &shape, int64_t most) const {
  const auto number = [](const Axis &axis) { return static_cast<double>(axis.extent); };
  const bool isPacked = options.key_layout == KILN_LAYOUT_PACKED;
  const double blocks =
      isPacked ? number(shape.keys) / static_cast<double>(block) + number(shape.batch) / 2
               : number(shape.batch) * static_cast<double>(divideUp(shape.keys.extent, block));
  double queries = number(shape.querySlabs) * number(shape.queries) / number(shape.batch);
  if (options.causal)
    queries = options.left >= 0 ? std::min<double>(queries / 2, options.left) : queries / 2;

  // Where tickets differ, the longest is taken to last twice as long as their mean.
  const bool differ = isPacked || options.causal || options.block_mask != KILN_BLOCK_MASK_NONE;
  const int64_t group = shape.heads.extent / shape.kvHeads.extent;
  const auto timeIn = [&](int64_t parts) {
    const double waves =
        blocks * number(shape.kvHeads) * static_cast<double>(parts) / static_cast<double>(workers);
    const double each =
        (queries + kStepTime) * static_cast<double>(group) / static_cast<double>(parts) +
        kTicketTime + (parts > 1 ? kPartTime : 0);
    return (differ ? std::max(waves, 2.0) : std::ceil(waves)) * each +
           (parts > 1 ? kLaunchTime : 0);
  };

  int64_t best = 1;
  for (int64_t parts = 2; parts <= std::min({group, most, workers}); ++parts)
    if (group % parts == 0 && timeIn(parts) < timeIn(best))
      best = parts;
  return best;
}

bool GroupParts::cut(const Operands &whole, Operands &parted, const Options &options,
                     const Shape &shape) const {
  const Tensor &k = whole["k"], &keys = whole["k_gradient"], &values = whole["v_gradient"];
  Tensor room = whole["group_parts"];
  if (k.empty() || whole["q"].empty() || (keys.empty() && values.empty()))
    return false;
  const int64_t most = room.shape[0] / (roomFor(keys) + roomFor(values)) / k.shape[kSlab] /
                       k.shape[kToken] / k.shape[kHead];
  const int64_t parts = choose(options, shape, most);
  if (parts == 1)
    return false;

  for (const Name name : {Name("k_gradient"), Name("v_gradient")}) {
    const Tensor rows = reshaped(
        room, {k.shape[kSlab], k.shape[kToken], k.shape[kHead] * parts, roomFor(whole[name])});
    parted.pass(name, rows.columns(0, whole[name].shape[kWidth]));
    room = room.columns(rows.shape[kSlab] * rows.strides[kSlab], 0);
  }
  parted.pass("group", shape.heads.extent / shape.kvHeads.extent / parts);
  return true;
}

void GroupParts::addSum(Launches &launches, const Operands &whole, const Operands &parted) const {
  Operands own(&whole);
  own.pass("k_parts", parted["k_gradient"]);
  own.pass("v_parts", parted["v_gradient"]);
  own.pass("parts", own["k_parts"].shape[kHead] / whole["k"].shape[kHead]);
  launches.add(adder, own);
}

} // namespace kiln::attention
