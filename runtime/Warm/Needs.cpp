#include "runtime/Warm/Needs.h"

#include <set>

#include "runtime/Attention/Checks.h"
#include "runtime/Attention/Planner.h"
#include "runtime/Attention/Plans/Append.h"
#include "runtime/Attention/Plans/Forward.h"
#include "runtime/Attention/Plans/Merge.h"
#include "runtime/Support/Dtype.h"
#include "runtime/Warm/Examples.h"

namespace kiln::warm {
namespace {

constexpr int32_t kUsualPageSize = 16;
/// Stands for no limit, and is the most of anything that an example has.
constexpr int32_t kFarthest = 1 << 20;
constexpr int32_t kMostHeads = 1 << 12;

constexpr uint32_t kPlainLayouts = KILN_FLAG(KILN_LAYOUT_DENSE) | KILN_FLAG(KILN_LAYOUT_PACKED);
constexpr uint32_t kPagedLayouts =
    KILN_FLAG(KILN_LAYOUT_BLOCK_TABLE) | KILN_FLAG(KILN_LAYOUT_PAGE_LIST);

template <typename T>
T orElse(T given, T otherwise) {
  return given == T{} ? otherwise : given;
}

template <typename Value>
std::vector<Value> membersOf(uint32_t flags) {
  std::vector<Value> members;
  for (; flags != 0; flags &= flags - 1)
    members.push_back(static_cast<Value>(std::countr_zero(flags)));
  return members;
}

/// Checked, and with its defaults filled in.
Engine completed(Engine engine) {
  using attention::atLeast, attention::expectWithin;
  expectWithin("query_layouts", engine.query_layouts, 0, kPlainLayouts);
  expectWithin("key_layouts", engine.key_layouts, 0, kPlainLayouts | kPagedLayouts);
  expectWithin("rotaries", engine.rotaries, 0, 2 * KILN_FLAG(KILN_ROTARY_INTERLEAVED) - 1);
  expectWithin("sometimes_forbidden", engine.sometimes_forbidden, 0, 2 * KILN_CHOICE_FEW_KEYS - 1);
  engine.query_layouts = orElse(engine.query_layouts, kPlainLayouts);
  engine.key_layouts = orElse(engine.key_layouts, KILN_FLAG(KILN_LAYOUT_PACKED) | kPagedLayouts);
  engine.rotaries &= ~KILN_FLAG(KILN_ROTARY_NONE);
  if (engine.key_layouts == KILN_FLAG(KILN_LAYOUT_PACKED) &&
      engine.query_layouts == KILN_FLAG(KILN_LAYOUT_DENSE))
    refuse("query_layouts: packed keys are for packed queries");

  if (engine.pageSizes.empty())
    engine.pageSizes = {kUsualPageSize};
  atLeast("page_sizes", std::ranges::min(engine.pageSizes), 1);
  for (const auto &[name, limit] :
       {std::pair("max_sequences", &engine.max_sequences),
        std::pair("max_tokens", &engine.max_tokens), std::pair("max_keys", &engine.max_keys)})
    *limit = atLeast(name, *limit, 0) == 0 ? kFarthest : std::min(*limit, kFarthest);
  return engine;
}

Layer completed(Layer layer, const Engine &engine) {
  attention::Values &options = layer.options;
  layer.kvHeads = orElse(layer.kvHeads, layer.heads);
  attention::expectWithin("heads", layer.heads, 1, kMostHeads);
  if (layer.kvHeads < 0 || layer.heads % layer.kvHeads != 0)
    refuse("kv_heads: {} must divide the {} heads", layer.kvHeads, layer.heads);
  if (options.query_layout != KILN_LAYOUT_DENSE || options.key_layout != KILN_LAYOUT_DENSE ||
      options.page_size != 0)
    refuse("layers: their layouts and page sizes are among the engine's limits");
  attention::expectFloats("dtype", options.dtype);
  options.value_dim = orElse(options.value_dim, options.head_dim);
  attention::expectWithin("head_dim", options.head_dim, 1, attention::kMaxHeadDim);
  attention::expectWithin("value_dim", options.value_dim, 1, attention::kMaxHeadDim);

  layer.keyLayouts = engine.key_layouts & orElse(layer.keyLayouts, engine.key_layouts);
  options.device = engine.device;
  options.batch_invariant |= engine.batch_invariant;
  options.kv_dtype = orElse(options.kv_dtype, orElse(engine.kv_dtype, options.dtype));
  options.out_dtype =
      orElse(options.out_dtype, isFp8(options.dtype) ? KILN_DTYPE_BF16 : options.dtype);
  return layer;
}

/// Goes through the ways in which an engine may give a layer its queries and keys.
class Finder {
public:
  explicit Finder(const Engine &given) : engine(completed(given)) {}

  Needs find(const std::vector<Layer> &layers) {
    for (const Layer &given : layers) {
      const Layer layer = completed(given, engine);
      const attention::Values &options = layer.options;
      addAppends(layer, options.kv_dtype, options.token_descales || options.latent_descales);
      if (options.wide_keys)
        addAppends(layer, options.dtype, /*measures=*/false);
      if (engine.merges)
        needs.merges.push_back({.device = engine.device, .dtype = options.out_dtype});
      for (const kiln_dtype dtype : queryDtypes(options))
        for (const auto queries : membersOf<kiln_layout>(engine.query_layouts))
          for (const auto keys : membersOf<kiln_layout>(layer.keyLayouts))
            addAttends(layer, dtype, queries, keys);
    }
    return needs;
  }

private:
  std::set<kiln_dtype> queryDtypes(const attention::Values &options) const {
    const bool mayBeFp8 = options.kv_dtype == KILN_DTYPE_E4M3 &&
                          options.precision == kiln_dtype{} && !options.wide_keys;
    if (engine.query_dtype == kiln_dtype{})
      return {options.dtype, mayBeFp8 ? KILN_DTYPE_E4M3 : options.dtype};
    if (engine.query_dtype != KILN_DTYPE_E4M3 && engine.query_dtype != options.dtype)
      refuse("query_dtype: expected e4m3 or the layers' {}, got {}", spell(options.dtype),
             spell(engine.query_dtype));
    return {engine.query_dtype};
  }

  void addAttends(Layer layer, kiln_dtype dtype, kiln_layout queries, kiln_layout keys) {
    attention::Values &options = layer.options;
    options.dtype = dtype, options.query_layout = queries, options.key_layout = keys;
    const bool statesLengths = options.has_seqused_k || options.has_last_page_len;
    if (keys == KILN_LAYOUT_PACKED ? queries == keys : keys == KILN_LAYOUT_DENSE && !statesLengths)
      addPrompts(layer);
    if (keys == KILN_LAYOUT_PACKED ||
        (keys == KILN_LAYOUT_PAGE_LIST && options.has_cache_batch_idx) ||
        (keys == KILN_LAYOUT_BLOCK_TABLE && options.has_last_page_len))
      return;

    if (!statesLengths)
      (keys == KILN_LAYOUT_PAGE_LIST ? options.has_last_page_len : options.has_seqused_k) = true;
    for (const int32_t size : keys == KILN_LAYOUT_DENSE ? std::vector{0} : engine.pageSizes) {
      options.page_size = size;
      ask(layer);
    }
  }

  /// A prompt's own keys have been in no cache.
  void addPrompts(Layer layer) {
    layer.options.kv_dtype = layer.options.dtype;
    layer.options.has_seqused_k = layer.options.has_last_page_len = false;
    layer.options.has_cache_batch_idx = layer.options.has_cache_leftpad = false;
    layer.options.token_descales = layer.options.latent_descales = layer.options.wide_keys = false;
    ask(layer);
  }

  void ask(const Layer &layer) {
    forEachExample(layer, engine, [&](const auto &options, const auto &arguments) {
      const attention::Options planned = attention::planForward(options, arguments);
      needs.attends.try_emplace(planned.compiled, planned);
    });
  }

  void addAppends(const Layer &layer, kiln_dtype cached, bool measures) {
    const kiln_dtype dtype = layer.options.dtype;
    const auto addTurning = [&](kiln_append_options options) {
      for (const auto rotary : membersOf<kiln_rotary>(engine.rotaries)) {
        for (const kiln_dtype angles : {KILN_DTYPE_F32, isFp8(dtype) ? KILN_DTYPE_F32 : dtype}) {
          options.rotary = rotary, options.angle_dtype = orElse(engine.angle_dtype, angles);
          needs.appends.push_back(options);
        }
      }
    };
    addTurning({.device = engine.device, .dtype = dtype, .keeps_places = true});
    const auto addWriting = [&](kiln_layout layout, kiln_addressing addressing) {
      needs.appends.push_back({.device = engine.device,
                               .dtype = dtype,
                               .cache_dtype = cached,
                               .cache_layout = layout,
                               .addressing = addressing,
                               .token_descales = measures});
      addTurning(needs.appends.back());
    };
    for (const auto layout :
         membersOf<kiln_layout>(layer.keyLayouts & ~KILN_FLAG(KILN_LAYOUT_PACKED))) {
      addWriting(layout, KILN_ADDRESS_BY_POSITION);
      addWriting(KILN_LAYOUT_DENSE, KILN_ADDRESS_BY_SLOT);
    }
  }

  const Engine engine;
  Needs needs;
};

} // namespace

std::vector<attention::Module> Needs::modules() const {
  std::vector<attention::Module> all;
  std::set<nlohmann::json> seen;
  const auto add = [&](const attention::Module &module) {
    if (seen.insert(nlohmann::json(module)).second)
      all.push_back(module);
  };
  for (const auto &[configuration, options] : attends)
    std::ranges::for_each(attention::ForwardPlan::modules(configuration), add);
  std::ranges::for_each(appends, add, attention::AppendPlan::module);
  std::ranges::for_each(merges, add, attention::MergePlan::module);
  return all;
}

Needs findNeeds(const std::vector<Layer> &layers, const Engine &engine) {
  return Finder(engine).find(layers);
}

} // namespace kiln::warm
