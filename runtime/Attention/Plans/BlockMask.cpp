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
      configuration.blockMask == KILN_BLOCK_MASK_NONE
          ? configuration.hook("key_blocks", "EveryBlock")
          : "BlockLists";
  if (configuration.listsMask())
    constants["MASK_IS_LISTED"] = true;
}

Module blockMaskBuilder(const Module &walker, Listed listed) {
  const nlohmann::json &kernel = walker.constants;
  Module builder{"block_mask",
                 {{"T", kernel.value("Q_T", kernel.at("T"))},
                  {"KV_T", kernel.value("KEY_T", kernel.value("KV_T", kernel.at("T")))},
                  {"place", kernel.at("place")},
                  {"visible", kernel.at("visible")},
                  {"mask_mod", kernel.at("mask_mod")},
                  {"key_blocks", listed == Listed::Keys ? "BlockLists" : "None"},
                  {"query_blocks", listed == Listed::Keys ? "None" : "BlockLists"}}};
  if (const auto mod = walker.sources.find("mask_mod"); mod != walker.sources.end()) {
    builder.sources.insert(*mod);
    // A mask in memory may differ between heads that share the mod's lists.
    for (const char *hook : {"BoolMask", "BitMask"})
      std::erase(builder.constants["visible"].get_ref<nlohmann::json::array_t &>(), hook);
  }
  return builder;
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
  const Tensor *mask = options.compiled.listsMask() ? &operands["visible.mask"] : nullptr;
  const auto orOne = [&](Axis axis, int index, bool isIgnored) {
    if (mask)
      isIgnored = mask->strides[index] == 0;
    const bool isOne = isCarved ? isIgnored : given[0]->shape[index] == 1 && (isIgnored || !mask);
    return isOne ? Axis{axis.name, 1} : axis;
  };
  if (isBuilt)
    operands.pass("is_one_row", int64_t{mask && mask->strides[2] == 0});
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
