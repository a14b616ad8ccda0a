#include "runtime/Attention/Plans/BlockMask.h"

#include "runtime/Attention/Run/Limits.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {
namespace {

constexpr std::array kKeyLists{"kv_num_blocks", "kv_indices", "full_kv_num_blocks",
                               "full_kv_indices"};
constexpr std::array kQueryLists{"q_num_blocks", "q_indices", "full_q_num_blocks",
                                 "full_q_indices"};

constexpr std::array<Name, 4> kListFields{"counts", "indices", "full_counts", "full_indices"};

} // namespace

void addBlockHook(nlohmann::json &constants, const Configuration &configuration, Listed listed) {
  constants[listed == Listed::Keys ? "key_blocks" : "query_blocks"] =
      configuration.blockMask == KILN_BLOCK_MASK_NONE ? "EveryBlock" : "BlockLists";
}

Module blockMaskBuilder(const Configuration &configuration, Listed listed) {
  nlohmann::json constants{{"T", spell(configuration.dtype)},
                           {"KV_T", spell(configuration.keyDtype)},
                           {"place", configuration.hooks("place")},
                           {"visible", configuration.hooks("visible")},
                           {"mask_mod", configuration.hook("mask_mod")},
                           {"key_blocks", "None"},
                           {"query_blocks", "None"}};
  addBlockHook(constants, configuration, listed);
  // A mask in memory comes last, and may differ between heads that share their lists.
  if (auto &visible = constants["visible"];
      configuration.has("mask") || configuration.has("mask_bits"))
    visible.erase(visible.size() - 1);
  return {"block_mask", constants, {*configuration.mods.find("mask_mod")}};
}

void provideBlockLists(Operands &operands, const Options &options, const Shape &shape,
                       Listed listed, const std::array<const kiln_tensor *, 4> &given,
                       Workspace &workspace) {
  const auto &names = listed == Listed::Keys ? kKeyLists : kQueryLists;
  const bool isBuilt = options.block_mask == KILN_BLOCK_MASK_BUILT;
  const bool isCarved = isBuilt && std::ranges::count(given, nullptr) == 4;
  const bool hasFull = isBuilt || given[2] || given[3];
  for (size_t index = 0; index < (hasFull ? 4 : 2) && !isCarved; ++index)
    isAnnounced(names[index], given[index], options.block_mask != KILN_BLOCK_MASK_NONE,
                "block_mask");
  if (options.block_mask == KILN_BLOCK_MASK_NONE)
    return;

  Axis lines{"blocks of queries", divideUp(shape.queries.extent, KILN_MASK_BLOCK)};
  Axis entries{"blocks of keys", divideUp(shape.keys.extent, KILN_MASK_BLOCK)};
  if (listed == Listed::Queries)
    std::swap(lines, entries);
  entries.exact = isBuilt;
  const auto orOne = [&](Axis axis, int index, bool isIgnored) {
    return (isCarved ? isIgnored : given[0]->shape[index] == 1) ? Axis{axis.name, 1} : axis;
  };
  const Axis batch = orOne(shape.batch, 0, options.mask_ignores_batch);
  const Axis heads = orOne(shape.heads, 1, options.mask_ignores_head);

  const Name hook = listed == Listed::Keys ? Name("key_blocks") : Name("query_blocks");
  const auto provide = [&](size_t index, Axes axes) {
    const Name parameter = hook / kListFields[index];
    if (isCarved)
      operands.pass(parameter, workspace.carve(KILN_DTYPE_I32, axes));
    else if (isBuilt)
      operands.write(parameter, takeOutput(names[index], given[index], axes));
    else
      operands.read(parameter, given[index] ? take(names[index], given[index], axes)
                                            : nothing(names[index], KILN_DTYPE_I32, options.device,
                                                      static_cast<int>(axes.size())));
  };
  for (const size_t counts : {0, 2}) {
    provide(counts, {batch, heads, lines});
    provide(counts + 1, {batch, heads, lines, entries});
  }
}

void provideKeyBlocks(Operands &operands, const Options &options, const Shape &shape,
                      const Arguments &arguments, Workspace &workspace) {
  provideBlockLists(operands, options, shape, Listed::Keys,
                    {arguments.kv_num_blocks, arguments.kv_indices, arguments.full_kv_num_blocks,
                     arguments.full_kv_indices},
                    workspace);
}

} // namespace kiln::attention
