#include "tools/Warm/Model.h"

#include <cstring>
#include <fstream>
#include <regex>

#include "tools/Report.h"

namespace kiln::tool {
namespace {

using Names = std::initializer_list<const char *>;

/// Python writes Infinity and NaN, which JSON lacks.
Json parse(const std::filesystem::path &file) {
  std::ifstream stream(file);
  if (!stream)
    throw std::runtime_error(std::strerror(errno));
  const std::string text(std::istreambuf_iterator<char>(stream), {});
  return Json::parse(std::regex_replace(text, std::regex("-?Infinity|NaN"), "null"));
}

class Config {
public:
  /// A model with several parts nests that of its text.
  explicit Config(const Json &whole) : whole(whole), fields(whole) {
    if (!whole.is_object())
      throw std::runtime_error("expected a JSON object");
    for (const char *name : {"language_config", "llm_config", "text_config"})
      if (whole.value(name, Json()).is_object())
        fields = whole[name], prefix = fmt::format("{}.", name);
    if (const Json nested = find({"attn_config"}); nested.is_object())
      fields.update(nested);
  }

  /// The first of these that has a value, or null.
  Json find(Names names) const {
    for (const char *name : names)
      if (!fields.value(name, Json()).is_null())
        return fields[name];
    return {};
  }

  bool has(Names names) const {
    const Json value = find(names);
    return !value.is_null() && value != false && value != 0;
  }

  int count(Names names) const {
    const Json value = find(names);
    if (value.is_null())
      throw std::runtime_error(fmt::format("it lacks {}{}", prefix, *names.begin()));
    if (!value.is_number_integer() || value < 1 || value > std::numeric_limits<int>::max())
      throw std::runtime_error(fmt::format("{}{}: expected a positive integer, got {}", prefix,
                                           *names.begin(), value.dump()));
    return value;
  }

  kiln_dtype dtype() const {
    Json name = find({"dtype", "torch_dtype"});
    for (const char *field : {"dtype", "torch_dtype"})
      name = name.is_null() ? whole.value(field, Json()) : name;
    if (name == "bfloat16" || name == "float16")
      return name == "bfloat16" ? KILN_DTYPE_BF16 : KILN_DTYPE_F16;
    if (name == "float32")
      return KILN_DTYPE_F32;
    throw std::runtime_error(name.is_null() ? "it lacks dtype and torch_dtype; give --dtype"
                                            : "its dtype is " + name.dump() + "; give --dtype");
  }

private:
  Json whole, fields;
  std::string prefix;
};

Model describe(const Config &config, std::optional<kiln_dtype> dtype) {
  const Json type = config.find({"model_type"});
  Model model{.hasWindows =
                  config.has({"sliding_window"}) && config.find({"use_sliding_window"}) != false,
              .hasChunks = config.has({"attention_chunk_size"}),
              .hasSoftcap = config.has({"attn_logit_softcapping"}),
              .hasSinks = type == "gpt_oss",
              .hasAlibi = config.has({"alibi"}) || type == "bloom"};

  const int heads = config.count({"num_attention_heads", "n_head", "n_heads", "num_heads"});
  if (config.has({"kv_lora_rank"})) {
    model.latent = {config.count({"kv_lora_rank"}), config.count({"qk_rope_head_dim"})};
    model.headDim = config.count({"qk_nope_head_dim"}) + model.latent->ropeDim;
    model.valueDim = config.count({"v_head_dim"});
  } else {
    const Names size{"head_dim", "kv_channels"};
    const Names kvHeads{"num_key_value_heads", "num_kv_heads", "multi_query_group_num",
                        "kv_n_heads"};
    model.headDim = config.has(size)
                        ? config.count(size)
                        : config.count({"hidden_size", "n_embd", "n_embed", "d_model"}) / heads;
    model.valueDim = config.has({"v_head_dim"}) ? config.count({"v_head_dim"}) : model.headDim;
    // With multi_query, an older Falcon has one KV head, whatever num_kv_heads says.
    model.sharesKeys = (config.has({"multi_query"}) && !config.has({"new_decoder_architecture"})) ||
                       (config.has(kvHeads) && config.count(kvHeads) < heads);
  }
  model.dtype = dtype ? *dtype : config.dtype();
  return model;
}

} // namespace

Model readModel(const std::filesystem::path &file, std::optional<kiln_dtype> dtype) try {
  return describe(Config(parse(file)), dtype);
} catch (const std::exception &error) {
  throw std::runtime_error(fmt::format("{}: {}", file.string(), error.what()));
}

} // namespace kiln::tool
