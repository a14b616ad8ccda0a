#include "tools/Warm/Variants.h"

#include "tools/Elements.h"

namespace kiln::tool {
namespace {

/// Its size, like the softcap's and a chunk's, is a run-time value.
constexpr kiln_window kWindow{.left = 1, .right = -1};

class Collector {
public:
  Collector(const Model &model, const WarmOptions &options, kiln_device device)
      : model(model), options(options), device(device),
        cacheDtype(options.kvDtype ? dtypeNamed(*options.kvDtype) : model.dtype) {}

  Variants collect() {
    for (const Layer &layer : model.layers)
      addLayer(layer);
    for (const kiln_layout layout : {KILN_LAYOUT_BLOCK_TABLE, KILN_LAYOUT_PAGE_LIST})
      add(kiln_append_options{.device = device,
                              .dtype = model.dtype,
                              .cache_dtype = cacheDtype,
                              .cache_layout = layout});
    add(kiln_merge_options{.device = device, .dtype = model.dtype});
    return found;
  }

private:
  void add(const auto &planned) {
    for (const Json &variant : Json::parse(variants(planned)))
      found.insert(variant);
  }

  void addLayer(const Layer &layer) {
    kiln_plan_options plan{.device = device,
                           .dtype = model.dtype,
                           .head_dim = layer.headDim,
                           .causal = true,
                           .value_dim = layer.valueDim,
                           .window = layer.hasWindow ? &kWindow : nullptr,
                           .chunk = layer.hasChunks ? 1 : 0,
                           .softcap = layer.hasSoftcap ? 1.0F : 0.0F,
                           .has_alibi_slopes = layer.hasAlibi,
                           .has_sinks = layer.hasSinks};
    addPacked(layer, plan);
    plan.kv_dtype = cacheDtype;
    if (layer.latent)
      plan.head_dim = layer.latent->ropeDim, plan.value_dim = layer.latent->rank,
      plan.has_qv = true;
    for (const int pageSize : options.pageSizes) {
      plan.page_size = pageSize;
      for (const kiln_layout layout : {KILN_LAYOUT_BLOCK_TABLE, KILN_LAYOUT_PAGE_LIST}) {
        plan.key_layout = layout;
        plan.has_last_page_len = layout == KILN_LAYOUT_PAGE_LIST && !layer.latent;
        plan.has_seqused_k = !plan.has_last_page_len;
        addPaged(layer, plan);
      }
    }
  }

  /// A prompt that has no cache yet. MLA's also meets chunks of its context, with no mask.
  void addPacked(const Layer &layer, kiln_plan_options plan) {
    plan.query_layout = plan.key_layout = KILN_LAYOUT_PACKED;
    plan.splits = options.batchInvariant ? KILN_SPLITS_INVARIANT : KILN_SPLITS_NONE;
    for (const bool causal : {true, !layer.latent}) {
      for (const bool fold : {layer.sharesKeys, layer.sharesKeys && options.batchInvariant}) {
        plan.causal = causal, plan.fold_heads = fold;
        add(plan);
      }
    }
  }

  void addPaged(const Layer &layer, kiln_plan_options plan) {
    if (!options.batchInvariant)
      add(plan); // A long prompt by itself.
    plan.splits = options.batchInvariant ? KILN_SPLITS_INVARIANT : KILN_SPLITS_BALANCED;
    plan.fold_heads = layer.sharesKeys || layer.latent;
    for (const kiln_layout layout : {KILN_LAYOUT_DENSE, KILN_LAYOUT_PACKED}) {
      for (const bool few : {true, false}) {
        plan.query_layout = layout, plan.few_rows = few;
        add(plan);
      }
    }
  }

  const Model &model;
  const WarmOptions &options;
  kiln_device device;
  kiln_dtype cacheDtype;
  Variants found;
};

} // namespace

Variants variantsFor(const Model &model, const WarmOptions &options, kiln_device device) {
  return Collector(model, options, device).collect();
}

} // namespace kiln::tool
