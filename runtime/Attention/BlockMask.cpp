#include "runtime/Attention/BlockMask.h"

#include "runtime/Attention/Limits.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {
namespace {

using Json = nlohmann::json;

constexpr std::array kKeyLists{"kv_num_blocks", "kv_indices", "full_kv_num_blocks",
                               "full_kv_indices"};
constexpr std::array kQueryLists{"q_num_blocks", "q_indices", "full_q_num_blocks",
                                 "full_q_indices"};

const char *hookFor(Listed listed) {
  return listed == Listed::Keys ? "key_blocks" : "query_blocks";
}

} // namespace

void addBlockHook(Json &constants, const Recipe &recipe, Listed listed) {
  constants[hookFor(listed)] =
      recipe.options.block_mask == KILN_BLOCK_MASK_NONE ? "EveryBlock" : "BlockLists";
}

Module blockMaskBuilder(const Recipe &recipe, Listed listed) {
  const Json common = recipe.constants();
  Json constants{{"T", common["T"]},
                 {"KV_T", spell(recipe.options.kv_dtype)},
                 {"place", common["place"]},
                 {"visible", common["visible"]},
                 {"mask_mod", common["mask_mod"]},
                 {"key_blocks", "None"},
                 {"query_blocks", "None"}};
  addBlockHook(constants, recipe, listed);
  // A mask in memory comes last, and may differ between heads that share their lists.
  if (Json &visible = constants["visible"]; recipe.options.mask_kind != KILN_MASK_NONE)
    visible.erase(visible.size() - 1);
  return {"block_mask", constants, {*recipe.mods.find("mask_mod")}};
}

BlockLists takeBlockLists(const Recipe &recipe, const Shape &shape, Listed listed,
                          const std::array<const kiln_tensor *, 4> &given) {
  const kiln_block_mask_kind kind = recipe.options.block_mask;
  const auto &names = listed == Listed::Keys ? kKeyLists : kQueryLists;
  const bool isBuilt = kind == KILN_BLOCK_MASK_BUILT, hasFull = isBuilt || given[2] || given[3];
  for (size_t index = 0; index < (hasFull ? 4 : 2); ++index)
    isAnnounced(names[index], given[index], kind != KILN_BLOCK_MASK_NONE, "block_mask");
  if (kind == KILN_BLOCK_MASK_NONE)
    return {};

  Axis lines{"blocks of queries", divideUp(shape.queries.extent, KILN_MASK_BLOCK)};
  Axis entries{"blocks of keys", divideUp(shape.keys.extent, KILN_MASK_BLOCK)};
  if (listed == Listed::Queries)
    std::swap(lines, entries);
  entries.exact = isBuilt;
  const auto orOne = [&](Axis axis, int index) {
    return given[0]->shape[index] == 1 ? Axis{axis.name, 1} : axis;
  };
  const auto list = [&, batch = orOne(shape.batch, 0),
                     heads = orOne(shape.heads, 1)](size_t index) {
    const auto read = isBuilt ? takeOutput : take;
    const bool isCounts = index % 2 == 0;
    if (!given[index])
      return nothing(names[index], KILN_DTYPE_I32, recipe.options.device, isCounts ? 3 : 4);
    return isCounts ? read(names[index], given[index], {batch, heads, lines})
                    : read(names[index], given[index], {batch, heads, lines, entries});
  };
  return {list(0), list(1), list(2), list(3)};
}

BlockLists takeKeyBlocks(const Recipe &recipe, const Shape &shape,
                         const kiln_plan_arguments &arguments) {
  return takeBlockLists(recipe, shape, Listed::Keys,
                        {arguments.kv_num_blocks, arguments.kv_indices,
                         arguments.full_kv_num_blocks, arguments.full_kv_indices});
}

} // namespace kiln::attention
