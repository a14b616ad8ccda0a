#include "runtime/Warm/Model.h"

#include <set>

#include <fmt/ranges.h>

#include "runtime/Support/Error.h"
#include "runtime/Support/Log.h"
#include "runtime/Warm/Config.h"

namespace kiln::warm {
namespace {

/// Which keys a layer's queries see.
enum class Reach : uint8_t { Full, Window, Chunks, NoAttention };

/// By the names in "layer_types".
const std::map<std::string_view, Reach> &reaches() {
  static const std::map<std::string_view, Reach> known{{"full_attention", Reach::Full},
                                                       {"attention", Reach::Full},
                                                       {"hybrid", Reach::Full},
                                                       {"sliding_attention", Reach::Window},
                                                       {"hybrid_sliding", Reach::Window},
                                                       {"chunked_attention", Reach::Chunks},
                                                       {"linear_attention", Reach::NoAttention},
                                                       {"mamba", Reach::NoAttention},
                                                       {"conv", Reach::NoAttention},
                                                       {"moe", Reach::NoAttention},
                                                       {"mlp", Reach::NoAttention}};
  return known;
}

/// No field of a config tells of these.
bool hasSinks(const Json &type, Reach reach) {
  constexpr std::array kInEveryLayer{
      "deepseek_v4",    "flint", "gpt_oss",       "granite_swa",
      "granitemoe_swa", "hy_v4", "hy_v4_vl_text", "openai_privacy_filter"};
  return std::ranges::count(kInEveryLayer, type) > 0 ||
         (type == "mimo_v2_flash" && reach == Reach::Window);
}

Json kvHeadsInWindows(const Config &config) {
  Json stated = config.find({"swa_num_key_value_heads"});
  if (stated.is_null() && config.find({"model_type"}) == "mimo_v2_flash")
    return 2 * int64_t{config.count({"num_key_value_heads"})};
  return stated;
}

/// Some models have a second set of sizes, for their layers with windows or for the others.
Config sizedFor(const Config &config, Reach reach) {
  if (reach == Reach::Window)
    return config.with({{"head_dim", config.find({"swa_head_dim"})},
                        {"v_head_dim", config.find({"swa_v_head_dim"})},
                        {"num_attention_heads", config.find({"swa_num_attention_heads"})},
                        {"num_key_value_heads", kvHeadsInWindows(config)}});
  return config.with({{"head_dim", config.find({"global_head_dim"})},
                      {"num_key_value_heads", config.find({"num_global_key_value_heads"})}});
}

/// The sizes of windows, chunks and softcaps are not compiled in, so any will do.
attention::Values optionsOf(const Config &config, Reach reach) {
  const Json type = config.find({"model_type"});
  attention::Values options{{.causal = true,
                             .chunk = reach == Reach::Chunks ? 1 : 0,
                             .softcap = config.has({"attn_logit_softcapping"}) ? 1.0F : 0.0F,
                             .has_alibi_slopes = config.has({"alibi"}) || type == "bloom",
                             .has_sinks = hasSinks(type, reach)}};
  options.left = reach == Reach::Window ? 1 : -1;
  return options;
}

Layer withSizes(Layer layer, const Config &config) {
  const Config::Names size{"head_dim", "attention_head_dim", "kv_channels"};
  const Config::Names kvHeads{"num_key_value_heads", "num_kv_heads", "multi_query_group_num",
                              "kv_n_heads"};
  layer.options.head_dim =
      config.has(size)
          ? config.count(size)
          : config.count({"hidden_size", "n_embd", "n_embed", "d_model"}) / layer.heads;
  if (config.has({"v_head_dim"}))
    layer.options.value_dim = config.count({"v_head_dim"});
  // With multi_query, an older Falcon has one KV head, whatever num_kv_heads says.
  if (config.has({"multi_query"}) && !config.has({"new_decoder_architecture"}))
    layer.kvHeads = 1;
  else if (config.has(kvHeads))
    layer.kvHeads = config.count(kvHeads);
  return layer;
}

/// MLA attends in three ways: to a prompt's own keys, with no mask to chunks of its context that
/// have been expanded again, and to the compressed cache.
std::array<Layer, 3> latentLayers(const Layer &layer, const Config &config) {
  Layer cached = layer, prompt = layer;
  cached.options.value_dim = config.count({"kv_lora_rank"});
  cached.options.head_dim = config.count({"qk_rope_head_dim"});
  cached.options.has_qv = cached.options.has_seqused_k = true;
  cached.kvHeads = 1;
  cached.keyLayouts = ~KILN_FLAG(KILN_LAYOUT_PACKED);

  prompt.options.head_dim = config.count({"qk_nope_head_dim"}) + cached.options.head_dim;
  prompt.options.value_dim = config.count({"v_head_dim"});
  prompt.keyLayouts = KILN_FLAG(KILN_LAYOUT_PACKED);
  Layer context = prompt;
  context.options.causal = false;
  return {prompt, context, cached};
}

/// Its keys are layers' numbers, which may have leading zeros.
Json overridesFor(const Config &config, size_t number) {
  const Json all = config.find({"per_layer_config"});
  for (const auto &entry : all.items())
    if (entry.key() == fmt::format("{:0{}}", number, entry.key().size()))
      return entry.value();
  return Json::object();
}

class ModelReader {
public:
  ModelReader(const char *text, std::string_view name) : config(text), name(name) {}

  std::vector<Layer> read(kiln_dtype dtype) {
    findKinds();
    std::vector<Layer> layers;
    for (const auto &[reach, overrides] : kinds) {
      const Config own = sizedFor(config, reach).with(overrides);
      const Layer layer{optionsOf(own, reach),
                        own.count({"num_attention_heads", "n_head", "n_heads", "num_heads"})};
      if (own.has({"kv_lora_rank"}))
        std::ranges::copy(latentLayers(layer, own), std::back_inserter(layers));
      else
        layers.push_back(withSizes(layer, own));
    }
    for (Layer &layer : layers)
      layer.options.dtype = dtype == kiln_dtype{} ? config.dtype() : dtype;
    warnOfTheRest();
    return layers;
  }

private:
  void findKinds() {
    const Json types = config.find({"layer_types", "layers_block_type"});
    std::map<std::string, std::vector<size_t>> unknown;
    for (size_t number = 0; types.is_array() && number < types.size(); ++number) {
      const std::string type = types[number];
      if (const auto known = reaches().find(type); known == reaches().end())
        unknown[type].push_back(number);
      else if (known->second != Reach::NoAttention)
        kinds.emplace(known->second, overridesFor(config, number));
    }
    for (const auto &[type, numbers] : unknown)
      warn(fmt::format("the layers {} are of the type {}", fmt::join(numbers, ", "), type));

    // Where no layer is said to have the window or the chunks, any may.
    const auto allow = [&](Reach reach) {
      if (std::ranges::count(kinds, reach, &Kind::first) == 0)
        kinds.emplace(reach, Json::object());
    };
    if (kinds.empty())
      allow(Reach::Full);
    if (config.has({"sliding_window"}) && config.find({"use_sliding_window"}) != false)
      allow(Reach::Window);
    if (config.has({"attention_chunk_size"}))
      allow(Reach::Chunks);
  }

  /// All the layers above are a decoder's, which attend causally to their own sequence.
  void warnOfTheRest() const {
    for (const std::string &part : config.otherParts())
      warn("it has the layers of " + part);
    for (const char *field : {"is_encoder_decoder", "add_cross_attention", "cross_attention_layers",
                              "use_bidirectional_attention"})
      if (config.has({field}))
        warn(fmt::format("by {}, it has attention that is not causal", field));
    for (const std::string head : config.find({"architectures"}))
      if (!head.ends_with("CausalLM") && !head.ends_with("LMHeadModel") &&
          !head.ends_with("Generation"))
        warn(fmt::format("as a {}, it may have attention that is not causal", head));
  }

  void warn(std::string_view what) const {
    log(LogLevel::Warning,
        fmt::format("{}: {}, whose kernels are not known; add them from the cache of a real run",
                    name, what));
  }

  /// A reach, and the fields that such a layer has of its own.
  using Kind = std::pair<Reach, Json>;

  Config config;
  std::string_view name;
  std::set<Kind> kinds;
};

} // namespace

std::vector<Layer> readModel(const char *config, std::string_view name, kiln_dtype dtype) try {
  return ModelReader(config, name).read(dtype);
} catch (const std::exception &error) {
  refuse("{}: {}", name, error.what());
}

} // namespace kiln::warm
