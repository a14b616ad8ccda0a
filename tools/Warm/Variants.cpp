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
    kiln_plan_options layer{.device = device,
                            .dtype = model.dtype,
                            .head_dim = model.headDim,
                            .causal = true,
                            .value_dim = model.valueDim,
                            .softcap = model.hasSoftcap ? 1.0F : 0.0F,
                            .has_alibi_slopes = model.hasAlibi,
                            .has_sinks = model.hasSinks};
    addLayer(layer);
    layer.window = model.hasWindows ? &kWindow : nullptr;
    addLayer(layer);
    layer.window = nullptr, layer.chunk = model.hasChunks ? 1 : 0;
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

  void addLayer(kiln_plan_options plan) {
    addPacked(plan);
    plan.kv_dtype = cacheDtype;
    if (model.latent)
      plan.head_dim = model.latent->ropeDim, plan.value_dim = model.latent->rank,
      plan.has_qv = true;
    for (const int pageSize : options.pageSizes) {
      plan.page_size = pageSize;
      for (const kiln_layout layout : {KILN_LAYOUT_BLOCK_TABLE, KILN_LAYOUT_PAGE_LIST}) {
        plan.key_layout = layout;
        plan.has_last_page_len = layout == KILN_LAYOUT_PAGE_LIST && !model.latent;
        plan.has_seqused_k = !plan.has_last_page_len;
        addPaged(plan);
      }
    }
  }

  /// A prompt that has no cache yet. MLA's also meets chunks of its context, with no mask.
  void addPacked(kiln_plan_options plan) {
    plan.query_layout = plan.key_layout = KILN_LAYOUT_PACKED;
    plan.splits = options.batchInvariant ? KILN_SPLITS_INVARIANT : KILN_SPLITS_NONE;
    for (const bool causal : {true, !model.latent}) {
      for (const bool fold : {model.sharesKeys, model.sharesKeys && options.batchInvariant}) {
        plan.causal = causal, plan.fold_heads = fold;
        add(plan);
      }
    }
  }

  void addPaged(kiln_plan_options plan) {
    if (!options.batchInvariant)
      add(plan); // A long prompt by itself.
    plan.splits = options.batchInvariant ? KILN_SPLITS_INVARIANT : KILN_SPLITS_BALANCED;
    plan.fold_heads = model.sharesKeys || model.latent;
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
