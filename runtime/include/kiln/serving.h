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
} kiln_append_options;

/// Any strides will do, but in the page ids and offsets. A cache must not overlap k or v.
typedef struct kiln_append_arguments {
  size_t struct_size;
  const kiln_tensor *k;       ///< (B, S, Hk, D), or (T, Hk, D) with batch_indices.
  const kiln_tensor *v;       ///< As k, but Dv wide. NULL for none.
  const kiln_tensor *k_cache; ///< (sequences, capacity, Hk, D), or (pages, page size, Hk, D).
  const kiln_tensor *v_cache;
  /// i32, broadcasts to (B, S) or (T): where each token is in its sequence. A negative one leaves
  /// the token out. So does one that the cache or the angles have no room for, which is reported as
  /// in kiln_device_check.
  const kiln_tensor *positions;
  const kiln_tensor *batch_indices; ///< As positions: each token's sequence. NULL means its row.

  const kiln_tensor *block_table; ///< These three are as in kiln_plan_arguments.
  const kiln_tensor *page_indptr;
  const kiln_tensor *page_indices;

  const kiln_tensor *cos; ///< (positions, n), where 2n is at most D.
  const kiln_tensor *sin;
  const kiln_tensor *k_descale; ///< f32, broadcasts to (Hk): k is divided by it. NULL means 1.
  const kiln_tensor *v_descale;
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

// ---- Bundles ------------------------------------------------------------------------------------

/// The kernels that a plan with these options would load, as a JSON list of variants, each with a
/// "module" and its "constants". Only the type of `device` matters, so no GPU is needed.
KILN_API kiln_status kiln_plan_variants(const kiln_plan_options *options, char **json);
KILN_API kiln_status kiln_append_plan_variants(const kiln_append_options *options, char **json);
KILN_API kiln_status kiln_merge_plan_variants(const kiln_merge_options *options, char **json);

/// Compiles one such variant for a target into a folder that KILN_BUNDLE can then name. A
/// cache entry's manifest holds its own under "variant". One from an earlier release also adds
/// the kernels that its calls have come to need. Free the image with kiln_image_destroy.
KILN_API kiln_status kiln_bundle_add(const char *folder, const char *variant, const char *target,
                                     kiln_image **image);

#ifdef __cplusplus
}
#endif

// NOLINTEND
