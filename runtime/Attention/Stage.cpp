#include "runtime/Attention/Stage.h"

namespace kiln::attention {
namespace {

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names of members.
#define KILN_OPERAND(member) [](const Operands &all) -> Stage::Value { return &all.member; }
#define KILN_DESCALE(hook, member)                                                                 \
  {hook ".factors", KILN_OPERAND(member.factors)}, {hook ".tokens", KILN_OPERAND(member.tokens)},  \
  {                                                                                                \
    hook ".packed", KILN_OPERAND(member.packed)                                                    \
  }
#define KILN_SCALE(hook, member)                                                                   \
  {hook ".scale", KILN_OPERAND(member.scale)}, {hook ".amax", KILN_OPERAND(member.amax)}, {        \
    hook ".descale", KILN_OPERAND(member.descale)                                                  \
  }
#define KILN_LISTS(hook, member)                                                                   \
  {hook ".counts", KILN_OPERAND(member.counts)}, {hook ".indices", KILN_OPERAND(member.indices)},  \
      {hook ".full_counts", KILN_OPERAND(member.fullCounts)}, {                                    \
    hook ".full_indices", KILN_OPERAND(member.fullIndices)                                         \
  }
// NOLINTEND(bugprone-macro-parentheses)

/// A field of a hook's record is a parameter named after both.
constexpr auto kSources = std::to_array<std::pair<std::string_view, Stage::Source>>({
    {"q", KILN_OPERAND(q)},
    {"k", KILN_OPERAND(k)},
    {"v", KILN_OPERAND(v)},
    {"out", KILN_OPERAND(out)},
    {"lse", KILN_OPERAND(lse)},
    {"status", KILN_OPERAND(status)},
    {"scale", KILN_OPERAND(scale)},
    {"query_layout.offsets", KILN_OPERAND(queryOffsets)},
    {"query_lengths.lengths", KILN_OPERAND(queryLengths)},
    {"query_lengths.least", KILN_OPERAND(minQueries)},
    {"key_layout.offsets", KILN_OPERAND(keyOffsets)},
    {"key_layout.table", KILN_OPERAND(blockTable)},
    {"key_layout.pages", KILN_OPERAND(pages)},
    {"key_lengths.lengths", KILN_OPERAND(keyLengths)},
    {"key_lengths.last_page", KILN_OPERAND(lastPage)},
    {"place.query_offset", KILN_OPERAND(queryOffset)},
    {"place.key_offset", KILN_OPERAND(keyOffset)},
    {"visible.left", KILN_OPERAND(left)},
    {"visible.leading", KILN_OPERAND(leading)},
    {"visible.right", KILN_OPERAND(right)},
    {"visible.chunk", KILN_OPERAND(chunk)},
    {"visible.mask", KILN_OPERAND(mask)},
    {"visible.bits", KILN_OPERAND(maskBits)},
    {"visible.flat_bits", KILN_OPERAND(maskBits)},
    {"visible.bit_offsets", KILN_OPERAND(maskOffsets)},
    {"score.shifts", KILN_OPERAND(shifts)},
    {"score.cap", KILN_OPERAND(softcap)},
    {"score.slopes", KILN_OPERAND(slopes)},
    {"score.bias", KILN_OPERAND(bias)},
    {"score.bias_gradient", KILN_OPERAND(biasGradient)},
    {"sinks.logits", KILN_OPERAND(sinks)},
    {"dropout.seed", KILN_OPERAND(seed)},
    {"dropout.rate", KILN_OPERAND(dropout)},
    {"statistics.highest", KILN_OPERAND(highest)},
    {"statistics.total", KILN_OPERAND(total)},
    {"remainder.lost", KILN_OPERAND(remainder)},
    {"kept", KILN_OPERAND(kept)},
    {"out_gradient", KILN_OPERAND(outGradient)},
    {"lse_gradient", KILN_OPERAND(lseGradient)},
    {"row_terms", KILN_OPERAND(rowTerms)},
    {"any_huge", KILN_OPERAND(anyHuge)},
    {"centres.centres", KILN_OPERAND(centres)},
    {"centres.lse_gradient", KILN_OPERAND(lseGradient)},
    {"centres", KILN_OPERAND(centres)},
    {"shifts", KILN_OPERAND(shifts)},
    {"q_gradient", KILN_OPERAND(qGradient)},
    {"k_gradient", KILN_OPERAND(kGradient)},
    {"v_gradient", KILN_OPERAND(vGradient)},
    {"sinks", KILN_OPERAND(sinks)},
    {"sinks_gradient", KILN_OPERAND(sinksGradient)},
    {"statistics.reciprocal", KILN_OPERAND(total)},
    {"x", KILN_OPERAND(q)},
    {"amax", KILN_OPERAND(amax)},
    {"key_lengths.slabs", KILN_OPERAND(keySlabs)},
    {"key_lengths.padding", KILN_OPERAND(keyPadding)},
    {"visible.shards", KILN_OPERAND(shards)},
    {"visible.shard", KILN_OPERAND(shard)},
    {"visible.all_keys", KILN_OPERAND(allKeys)},
    {"qv.queries", KILN_OPERAND(qv)},
    {"splits.table", KILN_OPERAND(split.table)},
    {"splits.partial", KILN_OPERAND(split.partial)},
    {"splits.highest", KILN_OPERAND(split.highest)},
    {"splits.total", KILN_OPERAND(split.total)},
    {"table", KILN_OPERAND(split.table)},
    {"partial", KILN_OPERAND(split.partial)},
    {"partial_highest", KILN_OPERAND(split.highest)},
    {"partial_total", KILN_OPERAND(split.total)},
    {"counter", KILN_OPERAND(split.counter)},
    {"room", KILN_OPERAND(split.room)},
    {"fold", KILN_OPERAND(split.fold)},
    {"heads", KILN_OPERAND(split.heads)},
    {"block", KILN_OPERAND(split.block)},
    {"merge_rows", KILN_OPERAND(split.mergeRows)},
    {"merge_block", KILN_OPERAND(split.mergeBlock)},
    {"rule.workers", KILN_OPERAND(split.workers)},
    {"rule.least", KILN_OPERAND(split.leastKeys)},
    {"rule.most_pieces", KILN_OPERAND(split.mostPieces)},
    {"rule.most_queries", KILN_OPERAND(split.mostQueries)},
    {"k_cache", KILN_OPERAND(kCache)},
    {"v_cache", KILN_OPERAND(vCache)},
    {"positions", KILN_OPERAND(positions)},
    {"batches", KILN_OPERAND(batches)},
    {"k_descale", KILN_OPERAND(kDescale.factors)},
    {"v_descale", KILN_OPERAND(vDescale.factors)},
    {"place.table", KILN_OPERAND(blockTable)},
    {"place.offsets", KILN_OPERAND(keyOffsets)},
    {"place.pages", KILN_OPERAND(pages)},
    {"rotary.cos", KILN_OPERAND(cos)},
    {"rotary.sin", KILN_OPERAND(sin)},
    {"outs", KILN_OPERAND(outs)},
    {"lses", KILN_OPERAND(lses)},
    {"more_outs", KILN_OPERAND(moreOuts)},
    {"more_lses", KILN_OPERAND(moreLses)},
    {"unit", KILN_OPERAND(unit)},
    KILN_LISTS("key_blocks", keyBlocks),
    KILN_LISTS("query_blocks", queryBlocks),
    KILN_DESCALE("descale", qDescale),
    KILN_DESCALE("q_descale", qDescale),
    KILN_DESCALE("k_descale", kDescale),
    KILN_DESCALE("v_descale", vDescale),
    KILN_DESCALE("out_descale", outDescale),
    KILN_DESCALE("incoming_descale", incomingDescale),
    KILN_SCALE("finish", resultScale),
    KILN_SCALE("statistics", weightScale),
    KILN_SCALE("round_weights", weightScale),
    KILN_SCALE("round_gradient", scoreGradientScale),
});

kiln_argument toArgument(const Tensor *tensor) {
  return {.tensor = tensor->name ? tensor : nullptr};
}
kiln_argument toArgument(const int64_t *number) {
  return {KILN_ARGUMENT_INTEGER, {.integer = *number}};
}
kiln_argument toArgument(const double *number) { return {KILN_ARGUMENT_REAL, {.real = *number}}; }

const kiln_argument &captured(const Operands &operands, std::string_view name) {
  const auto found = std::ranges::find(operands.captures, name, &kiln_capture::name);
  if (found == operands.captures.end())
    refuse("{}: the mod has this field, but it is not given", name);
  return found->value;
}

} // namespace

Stage::Stage(kiln_image image, kiln_device device)
    : kernel(std::move(image), std::nullopt, device) {
  for (const char *mod : {"score_mod", "mask_mod"})
    if (kernel.image().entry->image.constants.value(mod, "None") != "None")
      mods.emplace_back(mod);
  for (const kiln_parameter &parameter : kernel.parameters()) {
    if (std::ranges::count(mods, hookOf(parameter.name)) > 0) {
      sources.push_back(nullptr);
      continue;
    }
    const auto *found = std::ranges::find_if(
        kSources, [&](const auto &source) { return source.first == parameter.name; });
    if (found == kSources.end())
      fail(KILN_ERROR_SOURCE, "{}: attention has no value for its parameter {}", kernel.name(),
           parameter.name);
    sources.push_back(found->second);
  }
}

int64_t Stage::constant(const char *name) const {
  return kernel.image().entry->image.constants.value(name, int64_t{1});
}

bool Stage::learns() const {
  return std::ranges::any_of(kernel.parameters(), [&](const kiln_parameter &parameter) {
    return parameter.written && std::ranges::count(mods, hookOf(parameter.name)) > 0;
  });
}

void Stage::refuseStrays(const Operands &operands) const {
  for (const kiln_capture &capture : operands.captures)
    if (const std::string_view name = capture.name;
        std::ranges::count(mods, hookOf(name)) > 0 &&
        std::ranges::count(kernel.parameters(), name, &kiln_parameter::name) == 0)
      refuse("{}: it is given, but the mod has no such field", name);
}

ArgumentBlock Stage::bind(const Operands &operands) const {
  refuseStrays(operands);
  ArgumentBlock block = kernel.emptyBlock();
  for (size_t index = 0; index < sources.size(); ++index) {
    if (!sources[index]) {
      kernel.bind(block, index, captured(operands, kernel.parameters()[index].name));
      continue;
    }
    const Value value = sources[index](operands);
    const auto *tensor = std::get_if<const Tensor *>(&value);
    kernel.bind(block, index, std::visit([](auto *each) { return toArgument(each); }, value),
                tensor ? (*tensor)->name : nullptr);
  }
  return block;
}

} // namespace kiln::attention
