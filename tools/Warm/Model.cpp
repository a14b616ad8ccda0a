#include "tools/Warm/Model.h"

#include "tools/Warm/Config.h"

namespace kiln::tool {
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

/// Some models have a second set of sizes, for their layers with windows or for the others.
Config sizedFor(const Config &config, Reach reach) {
  if (reach == Reach::Window)
    return config.with({{"head_dim", config.find({"swa_head_dim"})},
                        {"v_head_dim", config.find({"swa_v_head_dim"})},
                        {"num_attention_heads", config.find({"swa_num_attention_heads"})},
                        {"num_key_value_heads", config.find({"swa_num_key_value_heads"})}});
  return config.with({{"head_dim", config.find({"global_head_dim"})},
                      {"num_key_value_heads", config.find({"num_global_key_value_heads"})}});
}

Layer describeLayer(const Config &config, Reach reach) {
  const Json type = config.find({"model_type"});
  Layer layer{.hasWindow = reach == Reach::Window,
              .hasChunks = reach == Reach::Chunks,
              .hasSoftcap = config.has({"attn_logit_softcapping"}),
              .hasSinks = hasSinks(type, reach),
              .hasAlibi = config.has({"alibi"}) || type == "bloom"};

  const int heads = config.count({"num_attention_heads", "n_head", "n_heads", "num_heads"});
  if (config.has({"kv_lora_rank"})) {
    layer.latent = {config.count({"kv_lora_rank"}), config.count({"qk_rope_head_dim"})};
    layer.headDim = config.count({"qk_nope_head_dim"}) + layer.latent->ropeDim;
    layer.valueDim = config.count({"v_head_dim"});
  } else {
    const Config::Names size{"head_dim", "attention_head_dim", "kv_channels"};
    const Config::Names kvHeads{"num_key_value_heads", "num_kv_heads", "multi_query_group_num",
                                "kv_n_heads"};
    layer.headDim = config.has(size)
                        ? config.count(size)
                        : config.count({"hidden_size", "n_embd", "n_embed", "d_model"}) / heads;
    layer.valueDim = config.has({"v_head_dim"}) ? config.count({"v_head_dim"}) : layer.headDim;
    // With multi_query, an older Falcon has one KV head, whatever num_kv_heads says.
    layer.sharesKeys = (config.has({"multi_query"}) && !config.has({"new_decoder_architecture"})) ||
                       (config.has(kvHeads) && config.count(kvHeads) < heads);
  }
  return layer;
}

/// Its keys are layers' numbers, which may have leading zeros.
Json overridesFor(const Config &config, size_t number) {
  const Json all = config.find({"per_layer_config"});
  for (const auto &entry : all.items())
    if (entry.key() == fmt::format("{:0{}}", number, entry.key().size()))
      return entry.value();
  return Json::object();
}

Model describe(const Config &config, std::optional<kiln_dtype> dtype) {
  Model model;
  const auto add = [&](Reach reach, const Json &overrides = Json::object()) {
    model.layers.insert(describeLayer(sizedFor(config, reach).with(overrides), reach));
  };
  add(Reach::Full);
  if (config.has({"sliding_window"}) && config.find({"use_sliding_window"}) != false)
    add(Reach::Window);
  if (config.has({"attention_chunk_size"}))
    add(Reach::Chunks);

  const Json types = config.find({"layer_types", "layers_block_type"});
  for (size_t number = 0; types.is_array() && number < types.size(); ++number) {
    const auto known = reaches().find(plain(types[number]));
    if (known == reaches().end())
      model.unknown[plain(types[number])].push_back(number);
    else if (known->second != Reach::NoAttention)
      add(known->second, overridesFor(config, number));
  }
  model.dtype = dtype ? *dtype : config.dtype();
  return model;
}

} // namespace

Model readModel(const std::filesystem::path &file, std::optional<kiln_dtype> dtype) try {
  return describe(Config(file), dtype);
} catch (const std::exception &error) {
  throw std::runtime_error(fmt::format("{}: {}", file.string(), error.what()));
}

} // namespace kiln::tool
