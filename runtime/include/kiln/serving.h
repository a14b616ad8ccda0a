// What a serving engine needs beside attention: filling the KV cache, merging results, and
// compiling ahead of time. docs/serving.md and docs/embedding.md show their use.
#pragma once

// NOLINTBEGIN: this header is C, and follows C's conventions.

#include <kiln/attention.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Appending to a cache, and rotary embedding -------------------------------------------------

/// Which of a head's first 2n elements turn together.
typedef enum kiln_rotary {
  KILN_ROTARY_NONE = 0,
  KILN_ROTARY_HALVES = 1,      ///< i and i + n
  KILN_ROTARY_INTERLEAVED = 2, ///< 2i and 2i + 1
} kiln_rotary;

/// How runs say where a token goes.
typedef enum kiln_addressing {
  KILN_ADDRESS_BY_POSITION = 0, ///< By positions, batch_indices and any page ids.
  KILN_ADDRESS_BY_SLOT = 1,     ///< By slot_mapping.
} kiln_addressing;

typedef struct kiln_append_options {
  size_t struct_size;
  kiln_device device;
  kiln_dtype dtype;         ///< Of k and v: any float.
  kiln_dtype cache_dtype;   ///< Any float. Zero means dtype. fp8 saturates.
  kiln_layout cache_layout; ///< Dense, or in pages.
  kiln_rotary rotary;       ///< Turns k, and not v.
  kiln_dtype angle_dtype;   ///< Of cos and sin. Zero means f32.
  /// Each token goes to the place that it has in k, so k_cache has k's shape. This turns queries.
  bool keeps_places;

  kiln_addressing addressing; ///< With slots, cache_layout stays zero.
  /// For an fp8 cache: each head of each token gets the descale that it needs, which is written.
  bool token_descales;
} kiln_append_options;

/// Any strides will do, but in the page ids and offsets. A cache must not overlap k or v.
typedef struct kiln_append_arguments {
  size_t struct_size;
  const kiln_tensor *k;       ///< (B, S, Hk, D), or (T, Hk, D) with batch_indices or slots.
  const kiln_tensor *v;       ///< As k, but Dv wide. NULL for none.
  const kiln_tensor *k_cache; ///< (sequences, capacity, Hk, D), or (pages, page size, Hk, D).
  const kiln_tensor *v_cache;
  /// i32 or i64, broadcasts to (B, S) or (T): where each token is in its sequence. A negative one
  /// leaves the token out. So does one that the cache or the angles have no room for, which is
  /// reported as in kiln_device_check. With slots, only the angles need it.
  const kiln_tensor *positions;
  const kiln_tensor *batch_indices; ///< As positions: each token's sequence. NULL means its row.

  const kiln_tensor *block_table; ///< These three are as in kiln_plan_arguments.
  const kiln_tensor *page_indptr;
  const kiln_tensor *page_indices;

  const kiln_tensor *cos; ///< (positions, n), where 2n is at most D.
  const kiln_tensor *sin;
  /// f32, broadcasts to (Hk): k is divided by it. NULL means 1. With token_descales it is written,
  /// and is as k_cache without D.
  const kiln_tensor *k_descale;
  const kiln_tensor *v_descale;

  /// As positions: each token's page times the page size, plus its place in that page. The caches
  /// may then also be (slots, Hk, D).
  const kiln_tensor *slot_mapping;
  /// With keeps_places: the place of a token that is left out gets zeros.
  bool clears_left_out;
} kiln_append_arguments;

typedef struct kiln_append_plan kiln_append_plan;

KILN_API kiln_status kiln_append_plan_create(const kiln_append_options *options,
                                             kiln_append_plan **plan);
KILN_API void kiln_append_plan_destroy(kiln_append_plan *plan);
/// Needs no workspace.
KILN_API kiln_status kiln_append_plan_run(const kiln_append_plan *plan,
                                          const kiln_append_arguments *arguments,
                                          const kiln_launch_options *options);

// ---- Merging results over disjoint keys ---------------------------------------------------------

typedef struct kiln_merge_options {
  size_t struct_size;
  kiln_device device;
  kiln_dtype dtype; ///< Of the outputs: any float.
  bool base_2;      ///< The lses are logarithms to base 2, and not natural ones.
} kiln_merge_options;

/// A part whose lse is infinite saw no key, and its output may hold anything. Any strides will do,
/// but the results must not overlap the parts.
typedef struct kiln_merge_arguments {
  size_t struct_size;
  const kiln_tensor *outs;      ///< (parts, B, Sq, H, Dv) or (parts, T, H, Dv)
  const kiln_tensor *lses;      ///< f32 (parts, B, H, Sq) or (parts, H, T)
  const kiln_tensor *more_outs; ///< NULL, or further parts.
  const kiln_tensor *more_lses;
  const kiln_tensor *out; ///< As one part.
  const kiln_tensor *lse; ///< The same, or NULL.
} kiln_merge_arguments;

typedef struct kiln_merge_plan kiln_merge_plan;

KILN_API kiln_status kiln_merge_plan_create(const kiln_merge_options *options,
                                            kiln_merge_plan **plan);
KILN_API void kiln_merge_plan_destroy(kiln_merge_plan *plan);
/// Needs no workspace.
KILN_API kiln_status kiln_merge_plan_run(const kiln_merge_plan *plan,
                                         const kiln_merge_arguments *arguments,
                                         const kiln_launch_options *options);

// ---- Picking keys for sparse attention ----------------------------------------------------------

/// A key's score is the sum of weight * max(q . k, 0) over the heads of q that share a head of k.
typedef struct kiln_index_options {
  size_t struct_size;
  kiln_device device;
  kiln_dtype dtype;         ///< Of q and k: any float.
  int32_t head_dim;         ///< At most 256.
  int32_t group;            ///< The heads of q for each of k: at most 128.
  kiln_layout query_layout; ///< Dense or packed.
  kiln_layout key_layout;   ///< Those, or a block table.
  int32_t page_size;
  bool has_seqused_k;
  bool strided; ///< As in kiln_plan_options.
} kiln_index_options;

/// Those that attention has too are as there, and the options must announce offsets, pages
/// and lengths.
typedef struct kiln_index_arguments {
  size_t struct_size;
  const kiln_tensor *q;
  const kiln_tensor *k;
  const kiln_tensor *weights;   ///< f32, which broadcasts to q without its last axis.
  const kiln_tensor *k_descale; ///< NULL, or the same for k.
  /// i32 (B, Sq, Hk, n) or (T, Hk, n). Receives the keys with the highest scores in rising order,
  /// and then -1 if a query sees fewer than n. A tie goes to the earlier key.
  const kiln_tensor *indices;
  /// f32 (rows, Hk, the most keys in a sequence). A run scores so many queries at a time, and
  /// writes only the scores of the keys that they see.
  const kiln_tensor *scores;
  const kiln_tensor *cu_seqlens_q;
  const kiln_tensor *cu_seqlens_k;
  const kiln_tensor *block_table;
  const kiln_tensor *seqused_k;
  bool causal;
} kiln_index_arguments;

typedef struct kiln_index_plan kiln_index_plan;

KILN_API kiln_status kiln_index_plan_create(const kiln_index_options *options,
                                            kiln_index_plan **plan);
KILN_API void kiln_index_plan_destroy(kiln_index_plan *plan);
/// Needs no workspace.
KILN_API kiln_status kiln_index_plan_run(const kiln_index_plan *plan,
                                         const kiln_index_arguments *arguments,
                                         const kiln_launch_options *options);

// ---- Warm-up ------------------------------------------------------------------------------------

/// The flag for a kiln_layout or a kiln_rotary, in a set of them.
#define KILN_FLAG(value) (1u << (value))

/// One kind of a model's layers.
typedef struct kiln_layer {
  size_t struct_size;
  /// As the layer's calls give them to kiln_plan_for, with what only their tensors would say: the
  /// dtype, the head sizes, and announcements such as has_sinks. For MLA's cache that is has_qv.
  /// The device, the layouts and the page size are the engine's.
  const kiln_plan_options *options;
  int32_t heads;
  int32_t kv_heads;     ///< Zero means heads.
  uint32_t key_layouts; ///< Those of the engine's that this layer meets. Zero means all.
} kiln_layer;

/// A model, and the limits of the engine that serves it. Tighter limits need fewer kernels.
typedef struct kiln_engine {
  size_t struct_size;
  kiln_device device;

  const kiln_layer *const *layers;
  size_t layer_count;
  /// NULL, or the text of a Hugging Face config.json, which gives further layers. A warning in the
  /// log names each part of the model that could not be worked out.
  const char *config;
  const char *config_name; ///< What messages call it. NULL means "config".
  kiln_dtype config_dtype; ///< Zero, or one in place of its own.

  /// KILN_FLAG of each. Zero means dense and packed.
  uint32_t query_layouts;
  /// The same. Zero means packed keys, block tables and page lists. Packed keys are a prompt's own,
  /// in no cache, and dense ones may be either. A cache's lengths come as seqused_k, but a page
  /// list's as last_page_len, unless the layer announces one of the two.
  uint32_t key_layouts;
  const int32_t *page_sizes; ///< None means 16.
  size_t page_size_count;
  kiln_dtype kv_dtype; ///< Of the cache. Zero means each layer's own.
  /// e4m3, which the keys then are too, or the layers' own dtype. Zero means their own, and with a
  /// cache of e4m3 both. The output is always in their own.
  kiln_dtype query_dtype;

  // The most in one call. Zero means no limit.
  int32_t max_sequences;
  int32_t max_tokens; ///< The queries of all its sequences together.
  int32_t max_keys;   ///< In one sequence.

  bool batch_invariant;
  /// The kiln_choice flags of what some calls forbid, while others leave it to the planner.
  uint32_t sometimes_forbidden;
  /// KILN_FLAG of each way in which append plans turn keys and queries, beside leaving them be.
  uint32_t rotaries;
  kiln_dtype angle_dtype; ///< Zero means both f32 and the layers' own.
  bool merges;            ///< Whether it uses a merge plan.

  /// NULL, or the names of flags and tensors that some calls have beyond their layer's own. Commas
  /// part the kinds of call, and "+" joins what one has together: "tree_mask,sinks+out_scale". With
  /// out_scale the output is e4m3, and causal_sequences takes the place of causal.
  const char *also;
} kiln_engine;

typedef struct kiln_warm_options {
  size_t struct_size;
  /// NULL, or a folder to add the kernels to, in place of loading them. That needs no GPU.
  const char *bundle;
  const char *target;   ///< For the bundle, in place of the engine's device.
  const char *variants; ///< NULL, or a JSON list of further kernels for the bundle.
  int32_t jobs;         ///< Compiles at a time. Zero means one for each processor.
  /// NULL, or called as each kernel is ready: from any thread, but from one at a time.
  void (*progress)(void *user, const kiln_image *image, size_t done, size_t total);
  void *user;
} kiln_warm_options;

/// Compiles, in parallel, every kernel that the engine may need to attend, to fill its cache and to
/// merge, and loads them on its device. Planning then finds them, even if it is frozen or a graph
/// is being captured. `options` may be NULL, and so may `engine` if they have variants.
KILN_API kiln_status kiln_warm(const kiln_engine *engine, const kiln_warm_options *options);

// ---- Bundles ------------------------------------------------------------------------------------

/// The kernels that a plan with these options would load, as a JSON list of variants, each with a
/// "module" and its "constants". Only the type of `device` matters, so no GPU is needed.
KILN_API kiln_status kiln_plan_variants(const kiln_plan_options *options, char **json);
KILN_API kiln_status kiln_append_plan_variants(const kiln_append_options *options, char **json);
KILN_API kiln_status kiln_merge_plan_variants(const kiln_merge_options *options, char **json);
KILN_API kiln_status kiln_index_plan_variants(const kiln_index_options *options, char **json);
/// The same, of all that kiln_warm would load.
KILN_API kiln_status kiln_engine_variants(const kiln_engine *engine, char **json);

/// Compiles one such variant for a target into a folder that KILN_BUNDLE can then name. A
/// cache entry's manifest holds its own under "variant". One from an earlier release also adds
/// the kernels that its calls have come to need. Free the image with kiln_image_destroy.
KILN_API kiln_status kiln_bundle_add(const char *folder, const char *variant, const char *target,
                                     kiln_image **image);

#ifdef __cplusplus
}
#endif

// NOLINTEND
