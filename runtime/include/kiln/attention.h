// Attention, forward and backward. docs/attention.md says exactly what each option means.
//
// A call is its options and its arguments. kiln_plan_for reads both, and chooses the kernels that
// suit them. kiln_plan_create takes only the options, which must then state every choice. Either
// way a plan fixes what is compiled, and serves any lengths, batch size and head counts. A run must
// be given each tensor that its plan announces, and no other: either mistake is refused by name.
//
// In shapes, B is the batch size, Sq and Sk are lengths, T counts packed tokens, H and Hk count the
// heads of q and k, and D and Dv are head_dim and value_dim. Offsets and page ids are
// contiguous i32. Whatever has one integer for each sequence, and mask_offsets, may also be i64.
#pragma once

// NOLINTBEGIN: this header is C, and follows C's conventions.

#include <kiln/base.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Forward ------------------------------------------------------------------------------------

/// How a tensor holds the sequences of a batch. Any other order of axes is a matter of strides.
typedef enum kiln_layout {
  KILN_LAYOUT_DENSE = 0,       ///< (B, S, H, D)
  KILN_LAYOUT_PACKED = 1,      ///< (T, H, D), with cu_seqlens_q or cu_seqlens_k.
  KILN_LAYOUT_BLOCK_TABLE = 2, ///< (pages, page_size, Hk, D), with block_table.
  KILN_LAYOUT_PAGE_LIST = 3,   ///< The same, with page_indptr and page_indices.
} kiln_layout;

typedef enum kiln_mask_kind {
  KILN_MASK_NONE = 0,
  KILN_MASK_BOOL = 1,      ///< Runs give mask.
  KILN_MASK_BITS = 2,      ///< Runs give mask_bits, in rows.
  KILN_MASK_FLAT_BITS = 3, ///< Runs give mask_bits, flat, and mask_offsets.
  KILN_MASK_FLAT_BOOL = 4, ///< Runs give mask, flat, and mask_offsets.
} kiln_mask_kind;

/// The query at position p sees the keys from p - left to p + right. -1 leaves a side unbounded.
typedef struct kiln_window {
  int64_t left;
  int64_t right;
  int64_t leading_keys; ///< Positions below this are not hidden by `left`.
} kiln_window;

/// How many of a sequence's tokens share a descale. Zero means all.
typedef struct kiln_descale_blocks {
  int32_t q, k, v;
} kiln_descale_blocks;

/// Whether a sequence's keys are shared out in pieces, whose results are then merged.
typedef enum kiln_splits {
  KILN_SPLITS_NONE = 0,
  /// As keeps the device busy. Each run decides that on the device, from the lengths that it finds.
  KILN_SPLITS_BALANCED = 1,
  /// A sequence's bits depend on neither its batch nor its pages. It implies few_rows.
  KILN_SPLITS_INVARIANT = 2,
} kiln_splits;

/// So many queries and keys make a block of a block mask.
#define KILN_MASK_BLOCK 128

/// A block mask lists the blocks that are worth a visit. It is for dense queries and keys, with no
/// lengths, fold_heads or splits.
typedef enum kiln_block_mask_kind {
  KILN_BLOCK_MASK_NONE = 0,
  KILN_BLOCK_MASK_GIVEN = 1, ///< Runs read the lists.
  /// Runs first write them, from causal, window, chunk, and mask_mod or else mask. Lists that are
  /// not given lie in the workspace. If they have one batch or one head, the first stands for all.
  KILN_BLOCK_MASK_BUILT = 2,
} kiln_block_mask_kind;

enum { KILN_STEP_ROWS = 8, KILN_STEP_SPARE_COLUMNS = 4 };

/// What kiln_plan_for may turn on by itself, as flags.
typedef enum kiln_choice {
  KILN_CHOICE_FOLD_HEADS = 1,
  KILN_CHOICE_SPLITS = 2,
  KILN_CHOICE_FEW_ROWS = 4,
  KILN_CHOICE_BLOCK_MASK = 8,
  KILN_CHOICE_LATENT = 16, ///< Reading only once the values that are the start of MLA's keys.
  KILN_CHOICE_WITHOUT_LSE = 32,
  KILN_CHOICE_SHARE_PREFIXES = 64,
  KILN_CHOICE_TURN_VALUES = 128, ///< A transposed copy of v, for long calls in fp8.
  KILN_CHOICE_TILE_BIAS = 256,   ///< Loading a bias in bulk. Its rows must then be aligned as q's.
  KILN_CHOICE_ONE_PASS = 512,    ///< Backward on the CPU sums q's gradient in the workspace.
  /// Backward on few keys shares each group of heads between several tickets.
  KILN_CHOICE_CUT_GROUPS = 1024,
  KILN_CHOICE_FEW_KEYS = 2048, ///< Small tiles, for queries that each see few keys.
} kiln_choice;

/// The value of one field of a mod's record.
typedef struct kiln_capture {
  const char *name; ///< Such as "score_mod.table".
  kiln_argument value;
} kiln_capture;

typedef struct kiln_plan_options {
  size_t struct_size;
  kiln_device device;
  kiln_dtype dtype;   ///< e4m3, f16, bf16 or f32.
  int32_t head_dim;   ///< From 1 to 576.
  bool causal;        ///< Hides the keys whose position is past the query's.
  const float *scale; ///< Multiplies q @ k.T. NULL means D^-0.5, or with qv (D + Dv)^-0.5.
  int32_t value_dim;  ///< From 1 to 512. Zero means head_dim.

  kiln_layout query_layout; ///< Of q and out: dense or packed.
  kiln_layout key_layout;   ///< Of k and v.
  int32_t page_size;        ///< For the paged layouts, from 1.
  /// Takes q, k, v, out and their gradients at any strides and alignment, which is slower.
  bool strided;
  /// Heads that share their keys also share a tile, which is faster when queries are few.
  bool fold_heads;

  const kiln_window *window; ///< NULL for none.
  int64_t chunk;             ///< A query sees only the keys in its own chunk of so many positions.
  bool top_left;             ///< Aligns the first query and key, in place of the last.
  float softcap;             ///< Each scaled score x becomes softcap * tanh(x / softcap).
  float dropout;             ///< The share of weights dropped, below 1. Runs give dropout_seed.
  int32_t min_seqlen_q;      ///< Sequences with no more queries than this are left unwritten.

  // These announce arguments of each run.
  kiln_mask_kind mask_kind;
  kiln_dtype bias_dtype; ///< f32, f16 or bf16 if there is a bias.
  bool has_seqused_q;
  bool has_seqused_k;
  bool has_last_page_len;
  bool has_offsets; ///< Lets query_offset and key_offset be other than zero.
  bool has_alibi_slopes;
  bool has_sinks;
  bool has_statistics; ///< highest and total.
  bool has_remainder;

  bool accepts_rounding; ///< Has no effect: f32 is multiplied as f32 on every device.

  // These are for fp8.
  /// From e4m3, any float, and zero means bf16. From wider inputs, their own or fp8.
  kiln_dtype out_dtype;
  kiln_descale_blocks descale_blocks;
  bool has_out_scale;

  // These are for serving.
  kiln_splits splits; ///< Excludes has_statistics.
  int32_t split_keys; ///< The fewest keys in a piece. Zero means 256, or if invariant 1024.
  /// Halves the tiles. That is faster if no sequence's queries, times H / Hk, are more than 64.
  bool few_rows;
  kiln_dtype kv_dtype; ///< e4m3 or e5m2, for an f16 or bf16 q. Zero means dtype.
  bool has_qv;         ///< It implies few_rows.
  bool has_cache_batch_idx;
  bool has_cache_leftpad;
  /// If so many devices are dealt each sequence's keys in turn, key j here is at position
  /// j * cp_world_size + cp_rank. It needs causal, and runs give cp_seqused_k. Zero means none.
  int32_t cp_world_size;
  int32_t cp_rank;

  // These are for your own variants. See docs/variants.md.
  /// NULL, or text in the tile language that defines a function or record called score_mod.
  const char *score_mod;
  const char *mask_mod; ///< The same, for one called mask_mod.
  bool mods_gather; ///< They load by query or by key, or are long, so tiles leave registers free.
  kiln_block_mask_kind block_mask;

  /// With e4m3, each run quantises q, k and v, and multiplies in that. It excludes qv, and
  /// pages unless k and v are e4m3 already. Then it quantises only q.
  kiln_dtype precision;
  bool has_narrowed;
  /// Makes any splits invariant. Without splits a sequence's bits are still its own.
  bool batch_invariant;
  /// Promises that runs give no lse. In fp8, the weights are then made in a quicker, rougher way.
  bool without_lse;
  bool trains; ///< Refuses at once whatever has no backward pass.

  // These guide kiln_plan_for. They change only speed and rounding.
  uint32_t forbidden;   ///< The kiln_choice flags of what it is to leave off.
  int32_t max_seqlen_q; ///< At least the longest of the packed queries. Zero means unknown.
  bool mask_gathers;    ///< mask_mod loads by query or by key, so a block mask saves work.

  // These promise that mask_mod gives the same for all, so that one list of blocks can serve them.
  bool mask_ignores_batch;
  bool mask_ignores_head;

  bool has_causal_sequences;
  bool has_tree_mask;
  /// k_descale and v_descale have a factor for each token and head, and lie as k and v do.
  bool token_descales;
  /// With qv: only v has kv_dtype, and k has q's. So MLA keeps its rotary part beside an fp8
  /// latent.
  bool wide_keys;
  /// With wide_keys: v_descale is as v, with one factor for each KILN_LATENT_PART columns.
  bool latent_descales;
  /// Sequences that start with the same pages read them only once. Only kiln_plan_for heeds it, for
  /// decode with no option that tells such keys apart.
  bool share_prefixes;

  bool has_key_indices;
  int32_t key_indices_block; ///< So many successive keys for each index. Zero means one.
} kiln_plan_options;

/// Whether only a `strided` plan takes this as q, k, v, out or a gradient of one: its last stride
/// is not 1, or it is on a GPU and its address or another stride is no multiple of 16 bytes.
KILN_API bool kiln_needs_strided(const kiln_tensor *tensor);

#define KILN_LATENT_PART 128

/// So many tokens share each descale under `precision`.
#define KILN_NARROW_BLOCK 128

/// What `precision` makes of q, k and v: they are as kiln_quantize_plan writes them, by block, with
/// q and k rotated and a centre taken from the keys. With cache_batch_idx, k and v have one row for
/// each sequence, in order.
typedef struct kiln_narrowed {
  size_t struct_size;
  const kiln_tensor *q;
  const kiln_tensor *k;
  const kiln_tensor *v;
  const kiln_tensor *q_descale;
  const kiln_tensor *k_descale;
  const kiln_tensor *v_descale;
  const kiln_tensor *key_centres; ///< f32 (B, Hk, D), not rotated.
  /// Rows: what centring took from each query's scores.
  const kiln_tensor *score_shift;
} kiln_narrowed;

/// A query that sees no key, or lies in no sequence, gives zeros in `out` and -inf in `lse`.
///
/// What is written must overlap nothing else, but `out` may be `q` itself if Dv is at most 128.
///
/// "Rows" are f32 (B, H, Sq), or (H, T) if queries are packed. "Scores" are anything that
/// broadcasts to (B, H, Sq, keys), or to (H, T, keys), where keys is Sk, or at least the longest
/// length if keys are not dense. Both may have any strides.
typedef struct kiln_plan_arguments {
  size_t struct_size;
  const kiln_tensor *q;
  const kiln_tensor *k;   ///< Hk must divide H.
  const kiln_tensor *v;   ///< As k, but Dv wide.
  const kiln_tensor *out; ///< As q, but Dv wide.
  const kiln_tensor *lse; ///< Rows, or NULL: the natural log-sum-exp.

  const kiln_tensor *cu_seqlens_q;  ///< (B + 1): where each sequence starts, and the last ends.
  const kiln_tensor *cu_seqlens_k;  ///< (B + 1)
  const kiln_tensor *seqused_q;     ///< (B): how many of each sequence's tokens are in use.
  const kiln_tensor *seqused_k;     ///< (B)
  const kiln_tensor *block_table;   ///< (B, most pages): page ids.
  const kiln_tensor *page_indptr;   ///< (B + 1): each sequence's stretch of page_indices.
  const kiln_tensor *page_indices;  ///< Page ids.
  const kiln_tensor *last_page_len; ///< (B): the tokens in use of each list's last page.

  int64_t query_offset; ///< Added to the position of each query.
  int64_t key_offset;

  /// bool scores; true is visible. Or flat, as mask_bits may be, with a byte for each bit.
  const kiln_tensor *mask;
  /// i8, with the first key in the lowest bit. In rows: as scores, with ceil(keys / 8) or more for
  /// keys. Flat: each sequence's Sq * Sk bits, row after row, from its byte in mask_offsets.
  const kiln_tensor *mask_bits;
  const kiln_tensor *mask_offsets; ///< (B + 1)
  const kiln_tensor *bias;         ///< Scores, added after the scale and softcap.
  const kiln_tensor *alibi_slopes; ///< f32 (H) or (B, H)
  const kiln_tensor *sinks;        ///< f32, f16 or bf16 (H): adds exp(sink) to each denominator.
  const kiln_tensor *dropout_seed; ///< One i64 on the device, or two: a seed and a count.

  const kiln_tensor *highest; ///< Rows, written: the highest final score.
  const kiln_tensor *total;   ///< Rows, written: the sum of exp(score - highest).
  /// As out, written: what rounding took from it. In training, it keeps the gradients of q and k
  /// as accurate as plain attention's where a few keys have most of a row's weight.
  const kiln_tensor *remainder;

  /// For e4m3, the f32 factors that give the elements their values. Without blocks, each broadcasts
  /// to (B, heads), and NULL means 1. With them it is (B, heads, blocks), or if its tensor is
  /// packed it may be (heads, T / block + B), where sequence b starts at cu_seqlens[b] / block + b.
  /// Without blocks q's may also be (B, Hk). With token_descales, k's and v's are as k without D.
  const kiln_tensor *q_descale;
  const kiln_tensor *k_descale;
  const kiln_tensor *v_descale;
  const kiln_tensor *out_scale; ///< One f32. It multiplies out, which saturates if it is fp8.

  /// As out, in q's dtype. It adds qv @ v.T to q @ k.T, which is how MLA reads its cache only once.
  const kiln_tensor *qv;
  const kiln_tensor *cache_batch_idx; ///< (B): each sequence's row of k and v, or of block_table.
  const kiln_tensor *cache_leftpad;   ///< (B): how many tokens of that row come before its keys.
  const kiln_tensor *cp_seqused_k;    ///< (B): each sequence's keys on all devices together.

  const kiln_capture *captures; ///< One for each field of the mods, in any order.
  size_t capture_count;
  /// A block mask, as FlexAttention has it. B and H may be 1. For each block of queries, it counts
  /// and lists the blocks of keys in which mask_mod applies.
  const kiln_tensor *kv_num_blocks; ///< (B, H, blocks of queries)
  const kiln_tensor *kv_indices;    ///< (B, H, blocks of queries, any); if built, blocks of keys.
  /// The same for those in which it hides nothing. Unless they are built, both may be NULL.
  const kiln_tensor *full_kv_num_blocks;
  const kiln_tensor *full_kv_indices;

  /// Where `precision` keeps its copies, in place of the workspace. Backward then reads those, and
  /// takes NULL for q, k and v.
  const kiln_narrowed *narrowed;

  const kiln_tensor *causal_sequences; ///< bool (B): `causal`, for those where it is true.
  /// bool (B, n, n), where B may be 1 or absent and n is at least any Sq. A sequence's last Sq keys
  /// are its queries' own, and query i sees the j-th of those only if [i, j] is true.
  const kiln_tensor *tree_mask;
  /// i32 (KILN_STEP_ROWS, at least B + KILN_STEP_SPARE_COLUMNS), as kiln_plan_step wrote it for
  /// these lengths and pages. It implies share_prefixes, and saves each run the search.
  const kiln_tensor *step;
  /// i32 or i64, broadcast to (B, Sq, Hk, n) or (T, Hk, n): the only keys that each query sees, by
  /// their number in its sequence. -1 is none, and one that is listed twice counts twice.
  const kiln_tensor *key_indices;
} kiln_plan_arguments;

typedef struct kiln_plan kiln_plan;

/// Keeps each option that is set, and fills in those that are zero: from the tensors, whose data
/// may be null, and by choosing. It remembers the kernels that it has loaded, so that it is quick
/// enough to precede every run. `options` may be NULL.
KILN_API kiln_status kiln_plan_for(const kiln_plan_options *options,
                                   const kiln_plan_arguments *arguments, kiln_plan **plan);
/// Chooses nothing: an option that is zero is off.
KILN_API kiln_status kiln_plan_create(const kiln_plan_options *options, kiln_plan **plan);
/// Enqueued runs and captured graphs stay valid, as they do for each kind of plan.
KILN_API void kiln_plan_destroy(kiln_plan *plan);
/// Owned by the plan.
KILN_API const kiln_image *kiln_plan_image(const kiln_plan *plan);
/// For one run of any plan. It may be zero.
KILN_API kiln_status kiln_plan_workspace_bytes_of(const kiln_plan *plan,
                                                  const kiln_plan_arguments *arguments,
                                                  size_t *bytes);
/// For any run of a plan that keeps no splits, copies or lists of blocks there.
KILN_API size_t kiln_plan_workspace_bytes(const kiln_plan *plan);
/// The same, but it also covers splits, in runs with at most so many sequences, queries in all, and
/// heads. They need it on the CPU too.
KILN_API size_t kiln_plan_workspace_bytes_for(const kiln_plan *plan, int64_t batch, int64_t queries,
                                              int64_t heads);
/// Bad offsets, lengths and page ids cause no stray access. See kiln_device_check.
KILN_API kiln_status kiln_plan_run(const kiln_plan *plan, const kiln_plan_arguments *arguments,
                                   const kiln_launch_options *options);

/// Finds the prefixes that the sequences share, and writes `step`, for all the runs that have these
/// lengths and pages. It takes a run's arguments and workspace, but no results, and only enqueues.
KILN_API kiln_status kiln_plan_step(const kiln_plan *plan, const kiln_plan_arguments *arguments,
                                    const kiln_launch_options *options);

// ---- Backward -----------------------------------------------------------------------------------

typedef enum kiln_gradient {
  KILN_GRADIENT_Q = 1,
  KILN_GRADIENT_K = 2,
  KILN_GRADIENT_V = 4,
  KILN_GRADIENT_BIAS = 8,
  KILN_GRADIENT_SINKS = 16,
} kiln_gradient;

typedef struct kiln_backward_options {
  size_t struct_size;
  /// No pages, none of the options for serving that change the result, and in fp8 no head size
  /// above 256.
  /// fold_heads, has_statistics, splits and few_rows make no difference.
  const kiln_plan_options *forward;
  uint32_t gradients; ///< The kiln_gradient flags of those that runs give. Zero means Q, K and V.
  /// Refuses the things whose bits can vary from run to run: a bias_gradient that broadcasts, a
  /// score_mod that learns, and the gradients of k and v under key_indices.
  bool deterministic;

  // These are for e4m3, where out is not fp8 and has no out_scale.
  /// e4m3 or e5m2, or a wider float, which runs quantise. Zero means the forward pass's dtype.
  kiln_dtype out_gradient_dtype;
  int32_t out_gradient_block; ///< As in kiln_descale_blocks.
  /// Promises that out and lse come from these keys alone, and that there is no lse_gradient. That
  /// saves work under `precision`, and gives q and k exact zeros in a sequence with one key.
  bool has_all_keys;
} kiln_backward_options;

/// Each gradient has the shape and dtype of its tensor, unless noted. For e4m3, those of q, k and v
/// have out's dtype, and are with respect to the descaled values.
typedef struct kiln_backward_arguments {
  size_t struct_size;
  /// Here out, remainder and lse are read, and may be merged from several runs. highest and total
  /// are unused.
  const kiln_plan_arguments *forward;
  const kiln_tensor *out_gradient;
  const kiln_tensor *lse_gradient; ///< NULL means zeros.

  const kiln_tensor *q_gradient;
  /// With key_indices these two are f32. They are added to, so zero them first.
  const kiln_tensor *k_gradient;
  const kiln_tensor *v_gradient;
  const kiln_tensor *bias_gradient; ///< f32 scores. It is added to, so zero it first.
  const kiln_tensor *sinks_gradient;

  /// NULL, or memory for what the kernels pass between them, which the workspace then need not
  /// hold: f32 (B, H, 2, Sq) or (H, 2, T). Afterwards [..., 1, :] is delta: the sum of
  /// out * out_gradient over Dv, less lse_gradient.
  const kiln_tensor *row_terms;

  const kiln_tensor *out_gradient_descale; ///< As q_descale.

  /// With a block mask: its lists again, for each block of keys.
  const kiln_tensor *q_num_blocks;
  const kiln_tensor *q_indices;
  const kiln_tensor *full_q_num_blocks;
  const kiln_tensor *full_q_indices;
} kiln_backward_arguments;

typedef struct kiln_backward_plan kiln_backward_plan;

/// As kiln_plan_for. `options`, or its `forward`, may be NULL.
KILN_API kiln_status kiln_backward_plan_for(const kiln_backward_options *options,
                                            const kiln_backward_arguments *arguments,
                                            kiln_backward_plan **plan);
/// Compiles its kernels in parallel.
KILN_API kiln_status kiln_backward_plan_create(const kiln_backward_options *options,
                                               kiln_backward_plan **plan);
KILN_API void kiln_backward_plan_destroy(kiln_backward_plan *plan);
/// One for each of its kernels, owned by the plan. NULL if `index` is past the last one.
KILN_API const kiln_image *kiln_backward_plan_image(const kiln_backward_plan *plan, size_t index);
/// For one run of any plan.
KILN_API kiln_status kiln_backward_plan_workspace_bytes_of(const kiln_backward_plan *plan,
                                                           const kiln_backward_arguments *arguments,
                                                           size_t *bytes);
/// For a q of these extents or less, on the CPU too, if the plan keeps no copies or lists of blocks
/// there. For packed queries pass 1, T and H; for runs that give row_terms, zeros. It is about 8
/// bytes for each query of each head. Under KILN_CHOICE_ONE_PASS, each element of q takes 4 more,
/// and runs that give row_terms must pass q's extents too. KILN_CHOICE_CUT_GROUPS adds 64 MiB.
KILN_API size_t kiln_backward_plan_workspace_bytes(const kiln_backward_plan *plan, int64_t batch,
                                                   int64_t queries, int64_t heads);
KILN_API kiln_status kiln_backward_plan_run(const kiln_backward_plan *plan,
                                            const kiln_backward_arguments *arguments,
                                            const kiln_launch_options *options);

// ---- Dropout's mask -----------------------------------------------------------------------------

/// As in the attention whose mask is wanted.
typedef struct kiln_dropout_options {
  size_t struct_size;
  kiln_device device;
  kiln_layout query_layout;
  float dropout;
} kiln_dropout_options;

typedef struct kiln_dropout_arguments {
  size_t struct_size;
  const kiln_tensor *dropout_seed;
  const kiln_tensor *cu_seqlens_q;
  const kiln_tensor *kept; ///< Written: bool (B, H, Sq, keys) or (H, T, keys), for any keys.
} kiln_dropout_arguments;

/// Writes out which weights attention keeps under a seed.
typedef struct kiln_dropout_plan kiln_dropout_plan;

KILN_API kiln_status kiln_dropout_plan_create(const kiln_dropout_options *options,
                                              kiln_dropout_plan **plan);
KILN_API void kiln_dropout_plan_destroy(kiln_dropout_plan *plan);
KILN_API size_t kiln_dropout_plan_workspace_bytes(const kiln_dropout_plan *plan);
KILN_API kiln_status kiln_dropout_plan_run(const kiln_dropout_plan *plan,
                                           const kiln_dropout_arguments *arguments,
                                           const kiln_launch_options *options);

#ifdef __cplusplus
}
#endif

// NOLINTEND
