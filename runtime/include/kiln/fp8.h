// Beyond attention on fp8 inputs: making such inputs, fmha_v2's training recipe, and proof of which
// instructions ran. docs/fp8.md has the details. Shapes are written as in <kiln/attention.h>.
#pragma once

// NOLINTBEGIN: this header is C, and follows C's conventions.

#include <kiln/attention.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Quantising ---------------------------------------------------------------------------------

/// A fixed rotation of each token. Applied to q and k, it spreads outliers and keeps the scores.
typedef enum kiln_rotation {
  KILN_ROTATE_NONE = 0,
  KILN_ROTATE_FORTH =
      1, ///< out is wider than x if need be: head_dim, rounded up to 32 or, past 256, to 64.
  KILN_ROTATE_BACK = 2, ///< Undoes that: x is the wider one.
} kiln_rotation;

typedef struct kiln_quantize_options {
  size_t struct_size;
  kiln_device device;
  kiln_dtype dtype;     ///< Of x: any float.
  kiln_dtype out_dtype; ///< Any float. Zero means e4m3.
  int32_t head_dim;     ///< From 1 to 576.
  kiln_layout layout;   ///< Dense or packed.
  bool strided;         ///< As for attention.
  bool has_seqused;
  /// With 64 or 128, each block of so many tokens gets the descale that it needs. With zero, runs
  /// give one, and what does not fit saturates.
  int32_t block;
  kiln_rotation rotation;
} kiln_quantize_options;

typedef struct kiln_quantize_arguments {
  size_t struct_size;
  const kiln_tensor *x;   ///< As q.
  const kiln_tensor *out; ///< x / descale, and zero for tokens not in use. NULL only measures.
  /// With no block, this is read: it broadcasts to (B, H), and NULL means 1. With one it is
  /// written: (B, H, ceil(S / block)), or if packed (H, T / block + B).
  const kiln_tensor *descale;
  /// NULL, or f32 that broadcasts to (B, H). It is raised to the largest magnitude, after any
  /// rotation, so zero it first.
  const kiln_tensor *amax;
  const kiln_tensor *cu_seqlens;
  const kiln_tensor *seqused;
} kiln_quantize_arguments;

typedef struct kiln_quantize_plan kiln_quantize_plan;

KILN_API kiln_status kiln_quantize_plan_create(const kiln_quantize_options *options,
                                               kiln_quantize_plan **plan);
KILN_API void kiln_quantize_plan_destroy(kiln_quantize_plan *plan);
KILN_API size_t kiln_quantize_plan_workspace_bytes(const kiln_quantize_plan *plan);
KILN_API kiln_status kiln_quantize_plan_run(const kiln_quantize_plan *plan,
                                            const kiln_quantize_arguments *arguments,
                                            const kiln_launch_options *options);

// ---- fmha_v2's training recipe ------------------------------------------------------------------

typedef struct kiln_fp8_training_options {
  size_t struct_size;
  kiln_device device;
  int32_t head_dim;   ///< From 1 to 256.
  const float *scale; ///< Not zero. NULL means head_dim^-0.5.
  float dropout;
  bool causal;
  bool all_e5m2; ///< d_o and d_qkv are e5m2, and not e4m3.
  bool strided;  ///< As for attention.
  bool backward; ///< Which of the two passes the plan runs.
} kiln_fp8_training_options;

/// Each scale and amax is one f32 on the device. A q_scale multiplies a tensor before it is
/// rounded, and a d_scale undoes that. An amax is raised to its tensor's largest magnitude before
/// scaling, so zero it first. Those that are written may be NULL. A pass refuses the fields that
/// only the other has.
typedef struct kiln_fp8_training_arguments {
  size_t struct_size;
  const kiln_tensor *qkv; ///< e4m3 (T, 3, H, D)
  const kiln_tensor *cu_seqlens;
  const kiln_tensor *philox; ///< With dropout, two i64: a seed and an offset.
  const kiln_tensor *d_scale_qkv;
  const kiln_tensor *q_scale_s;

  // Forward writes these, and backward reads them.
  const kiln_tensor *o;     ///< e4m3 (T, H, D)
  const kiln_tensor *m;     ///< f32 (B, H, S, 1), for S at least the longest: the highest score.
  const kiln_tensor *z_inv; ///< The same: 1 / sum(exp(score - m)).
  const kiln_tensor *d_scale_o;
  const kiln_tensor *d_scale_s; ///< Backward takes it for 1 / q_scale_s.

  // Forward reads the first, and writes the others.
  const kiln_tensor *q_scale_o;
  const kiln_tensor *amax_s;
  const kiln_tensor *amax_o;

  // Backward reads these,
  const kiln_tensor *d_o; ///< As o.
  const kiln_tensor *d_scale_do;
  const kiln_tensor *q_scale_dp; ///< The gradient of q @ k.T, which is always e5m2.
  const kiln_tensor *q_scale_dqkv;
  // and writes these.
  const kiln_tensor *d_qkv; ///< As qkv.
  const kiln_tensor *amax_dp;
  const kiln_tensor *amax_dqkv;
  const kiln_tensor *d_scale_dp;
  const kiln_tensor *d_scale_dqkv;
} kiln_fp8_training_arguments;

typedef struct kiln_fp8_training_plan kiln_fp8_training_plan;

KILN_API kiln_status kiln_fp8_training_plan_create(const kiln_fp8_training_options *options,
                                                   kiln_fp8_training_plan **plan);
KILN_API void kiln_fp8_training_plan_destroy(kiln_fp8_training_plan *plan);
/// For up to T tokens of H heads.
KILN_API size_t kiln_fp8_training_plan_workspace_bytes(const kiln_fp8_training_plan *plan,
                                                       int64_t tokens, int64_t heads);
KILN_API kiln_status kiln_fp8_training_plan_run(const kiln_fp8_training_plan *plan,
                                                const kiln_fp8_training_arguments *arguments,
                                                const kiln_launch_options *options);

// ---- Proof --------------------------------------------------------------------------------------

/// A JSON object with the image's "name", "path", "target" and "dots", and "fp8": whether every dot
/// is. docs/fp8.md describes it. Free it with kiln_string_destroy.
KILN_API kiln_status kiln_image_fp8(const kiln_image *image, char **json);

/// A JSON object with that for each of the cache's "entries", and "fp8": whether it holds for all
/// of them, and they have at least one dot.
KILN_API kiln_status kiln_cache_fp8(char **json);

#ifdef __cplusplus
}
#endif

// NOLINTEND
