#include "runtime/Attention/Planner.h"

#include "runtime/Attention/Inference.h"
#include "runtime/Attention/Plans/Decoder.h"
#include "runtime/Attention/Plans/Narrower.h"
#include "runtime/Attention/Run/Limits.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {
namespace {

constexpr int64_t kTileRows = 128;
constexpr int64_t kFewRows = 64, kFewKeys = 256;
/// Fewer tiles take too little time to be worth a kernel of their own.
constexpr int64_t kManyTiles = 384;
/// In backward, so many tiles of keys fill a GPU about four times.
constexpr int64_t kManyKeyTiles = 512;
/// A sequence with so many queries fills its tiles well, and makes enough of them.
constexpr int64_t kManyQueries = 2 * kTileRows;
/// A sequence whose queries of all heads are so many fills a GPU twice by itself.
constexpr int64_t kPromptRows = 256 * kTileRows;
/// Dense keys up to this length are not split unasked, so that most programs compile two kernels.
constexpr int64_t kLongKeys = 4096;
/// But a step of decoding would leave most of each tile empty, and most of a device idle. With no
/// more keys than this, it may as well be a prompt.
constexpr int64_t kStepRows = 16;
constexpr int kLatentWidth = 512;
/// Looking for shared prefixes takes as long as reading about 3% of this.
constexpr double kBytesWorthALook = 600e6;
constexpr int64_t kManySequences = 4;
/// Turning a key's value takes as long as it saves for so many rows of queries.
constexpr int64_t kRowsWorthATurn = 4096;
/// Fewer keys in a sequence do not pay for the launch.
constexpr int64_t kKeysWorthATurn = 1024;
/// Listing a mask's blocks takes about as long as attending under it with one head.
constexpr double kReadsWorthAList = 4;

bool isHalf(kiln_dtype dtype) { return dtype == KILN_DTYPE_F16 || dtype == KILN_DTYPE_BF16; }

/// An axis with no stride counts as one.
double distinctElementsOf(const kiln_tensor &tensor) {
  double count = 1;
  for (int axis = 0; axis < std::min<int>(tensor.rank, KILN_MAX_RANK); ++axis)
    count *= tensor.strides[axis] == 0 ? 1 : static_cast<double>(tensor.shape[axis]);
  return count;
}

/// Makes the choices that change only a call's speed and rounding.
class Chooser {
public:
  Chooser(Values &values, const Arguments &arguments)
      : values(values), q(*arguments.q), k(*arguments.k), v(*arguments.v), mask(arguments.mask),
        isPacked(values.query_layout == KILN_LAYOUT_PACKED),
        group(headsOf(q) / std::max<int64_t>(headsOf(k), 1)), queries(tokensOf(q)),
        sequences(q.shape[0]) {
    if (const kiln_tensor *offsets = arguments.cu_seqlens_q; offsets && offsets->rank == 1) {
      sequences = std::max<int64_t>(offsets->shape[0] - 1, 1);
      queries = divideUp(queries, sequences);
    }
  }

  /// If v is the start of k, as MLA has it, then that part is read only once, as `qv` has it.
  bool chooseLatent() const {
    if (!may(KILN_CHOICE_LATENT) || values.has_qv || values.trains || values.precision ||
        isFp8(k.dtype) || values.head_dim <= kLatentWidth || values.value_dim != kLatentWidth ||
        widthOf(k) != values.head_dim || !isStartOf(k, v))
      return false;
    values.head_dim -= kLatentWidth;
    return values.has_qv = true;
  }

  void chooseTiles() const {
    if (values.has_key_indices) {
      values.fold_heads = true;
      return;
    }
    if (may(KILN_CHOICE_BLOCK_MASK) && blockMaskPays())
      values.block_mask = KILN_BLOCK_MASK_BUILT;
    const bool walksLists = values.block_mask != KILN_BLOCK_MASK_NONE;
    if (values.splits == KILN_SPLITS_NONE && may(KILN_CHOICE_SPLITS) &&
        (values.batch_invariant || (!walksLists && (values.split_keys > 0 || splittingPays()))))
      values.splits = KILN_SPLITS_BALANCED;
    if (walksLists)
      return;

    // These read each key once for all of a group, whatever the number of queries.
    const bool decodes = values.splits != KILN_SPLITS_NONE || values.batch_invariant;
    values.fold_heads |= may(KILN_CHOICE_FOLD_HEADS) && group > 1 && (decodes || foldingPays());
    values.few_rows |= may(KILN_CHOICE_FEW_ROWS) && (decodes || areManyOn(kFewRows)) &&
                       mostQueries() <= kFewRows / (values.fold_heads ? std::max(group, 1L) : 1);
  }

  /// The height of attention_decode's tiles, or zero if that kernel does not suit.
  int32_t chooseDecodeRows() const {
    const int64_t chunk = kBulkAlignment / (isFp8(k.dtype) || isFp8(values.out_dtype) ? 1 : 2);
    const bool widens = isFp8(k.dtype) && isHalf(values.dtype) && !values.token_descales;
    const Decoder::Form form{tileWidth(values.head_dim), tileWidth(values.value_dim), values.has_qv,
                             isHalf(k.dtype), widens};
    const bool isForCpu = values.device.type == KILN_DEVICE_CPU;
    if (values.splits != KILN_SPLITS_BALANCED || !values.few_rows || values.batch_invariant ||
        (group > 1 && !values.fold_heads) || values.strided || values.precision ||
        (values.dtype == KILN_DTYPE_F32 && !isForCpu) || values.head_dim % chunk != 0 ||
        values.value_dim % chunk != 0)
      return 0;
    for (const int rows : Decoder::heightsFor(form, isForCpu))
      if (mostQueries() <= rows / std::max(group, 1L))
        return rows;
    return 0;
  }

  void chooseSharing(const Arguments &arguments) const {
    const kiln_tensor *ids = arguments.block_table ? arguments.block_table : arguments.page_indices;
    auto pages = static_cast<double>(ids ? 1 : k.shape[0]);
    for (int axis = 0; ids && axis < std::min(ids->rank, 2); ++axis)
      pages *= static_cast<double>(ids->shape[axis]);
    const double bytes = pages * static_cast<double>(tokensOf(k)) *
                         static_cast<double>(headsOf(k)) *
                         (values.head_dim + 0.0 + values.value_dim) * (isFp8(k.dtype) ? 1 : 2);
    values.share_prefixes |=
        may(KILN_CHOICE_SHARE_PREFIXES) &&
        (arguments.step || (sequences >= kManySequences && bytes > kBytesWorthALook));
  }

  bool chooseTurning() const {
    const bool multipliesFp8 = values.precision ? !isFp8(k.dtype) : isFp8(values.dtype);
    if (!may(KILN_CHOICE_TURN_VALUES) || !multipliesFp8 || values.strided || values.has_qv ||
        values.key_layout > KILN_LAYOUT_PACKED || anyIs<kOfCache>() || values.fold_heads ||
        values.splits != KILN_SPLITS_NONE || values.block_mask != KILN_BLOCK_MASK_NONE ||
        values.batch_invariant || values.left >= 0 || values.chunk > 0)
      return false;
    const int64_t keys = tokensOf(k) / (k.rank == 3 ? std::max<int64_t>(sequences, 1) : 1);
    const int64_t seeing = values.causal ? queries / 2 : queries; // A key, on average.
    return keys >= kKeysWorthATurn && seeing >= divideUp(kRowsWorthATurn, std::max(group, 1L));
  }

  bool chooseTiledBias(const kiln_tensor *bias) const {
    if (!may(KILN_CHOICE_TILE_BIAS) || !isHalf(values.bias_dtype) || !isHalf(values.dtype) ||
        values.precision || isFp8(k.dtype) || values.fold_heads || values.few_rows ||
        values.batch_invariant || values.has_qv || values.splits != KILN_SPLITS_NONE ||
        std::max(values.head_dim, values.value_dim) > kWidestBesideBias)
      return false;
    return !bias || (bias->rank > 0 && bias->rank <= KILN_MAX_RANK && widthOf(*bias) > 1 &&
                     !needsStrided(*bias));
  }

  bool chooseFewKeys() const {
    const int width = std::max(values.head_dim, values.value_dim);
    const bool isSplit = values.splits != KILN_SPLITS_NONE;
    if (!may(KILN_CHOICE_FEW_KEYS) || !isHalf(k.dtype) || values.precision ||
        width > kWidestOnFewKeys || values.batch_invariant || values.has_key_indices ||
        values.has_qv || values.block_mask != KILN_BLOCK_MASK_NONE || (isSplit && values.few_rows))
      return false;
    // Under a mask, small tiles also waste less.
    const bool countsSeen = width <= kWidestOnFewSeen;
    if (const auto reach = values.reach(); countsSeen && reach && *reach <= kFewKeys)
      return areTilesMany();
    return !isSplit && areManyOn(countsSeen && values.causal ? 2 * kFewKeys : kFewKeys);
  }

  bool chooseCutting() const {
    const double rows = static_cast<double>(k.rank == 3 ? 1 : k.shape[0]) *
                        static_cast<double>(tokensOf(k)) * static_cast<double>(headsOf(k));
    return may(KILN_CHOICE_CUT_GROUPS) && group > 1 && !values.batch_invariant &&
           rows < kManyKeyTiles * kTileRows;
  }

private:
  bool may(kiln_choice choice) const { return (values.forbidden & choice) == 0; }

  template <int kTraits>
  bool anyIs() const {
    bool found = false;
    forEachOption([&]<size_t kRow> {
      if constexpr ((kOptions[kRow].traits & kTraits) != 0)
        found |= isOn<kRow>(values);
    });
    return found;
  }

  /// With no hint, packed lengths are taken to be spread evenly about their mean.
  int64_t mostQueries() const {
    if (!isPacked)
      return queries;
    return values.max_seqlen_q != 0 ? values.max_seqlen_q : 2 * queries - 1;
  }

  /// Whether the hint leaves so many packed queries even to the shortest sequence.
  bool areAllPrompts() const {
    const int64_t most = values.max_seqlen_q, fewest = tokensOf(q) - (sequences - 1) * most;
    return std::min(fewest, most) >= divideUp(kPromptRows, std::max<int64_t>(headsOf(q), 1));
  }

  /// The kernel skips by itself what a mask hides by arithmetic alone.
  bool blockMaskPays() const {
    return (values.mask_mod ? values.mask_gathers : isMaskReadOften()) &&
           values.block_mask == KILN_BLOCK_MASK_NONE &&
           std::min(queries, tokensOf(k)) >= int64_t{2} * KILN_MASK_BLOCK &&
           !anyIs<kRagged | kOfCache>() && values.splits == KILN_SPLITS_NONE &&
           values.split_keys == 0 && !values.batch_invariant && !values.fold_heads;
  }

  bool areTilesMany() const {
    const double heads = static_cast<double>(sequences) * static_cast<double>(headsOf(q));
    return heads * std::ceil(static_cast<double>(queries) / kTileRows) >= kManyTiles;
  }

  /// Whether many tiles of queries each have so many keys at most, as in a vision encoder.
  bool areManyOn(int64_t mostKeys) const {
    const int64_t keys = tokensOf(k) / (k.rank == 3 ? sequences : 1);
    return keys <= mostKeys && areTilesMany() && values.key_layout <= KILN_LAYOUT_PACKED &&
           !isFp8(k.dtype) && !values.precision;
  }

  bool isMaskReadOften() const {
    const double scores = static_cast<double>(sequences) * static_cast<double>(headsOf(q)) *
                          static_cast<double>(queries) * static_cast<double>(tokensOf(k));
    return values.mask_kind == KILN_MASK_BOOL &&
           (!mask || scores >= kReadsWorthAList * distinctElementsOf(*mask));
  }

  /// Few queries make too few tiles to fill a GPU. Packed ones on pages may be few in any sequence.
  bool splittingPays() const {
    const bool mayMix =
        isPacked && values.key_layout >= KILN_LAYOUT_BLOCK_TABLE && !areAllPrompts();
    const bool isStep =
        !isPacked && !values.precision && queries <= kStepRows / std::max(group, 1L);
    const bool isLong = k.rank == 4 && tokensOf(k) > (isStep ? kStepRows : kLongKeys);
    return !values.has_statistics &&
           (mayMix || (queries < kManyQueries && (isLong || anyIs<kOfCache>())));
  }

  /// Whether tiles would be much fuller if the heads of a group shared them.
  bool foldingPays() const {
    // One long sequence among short ones would be most of the work, and is slower folded.
    const bool areShort = isPacked && values.max_seqlen_q > 0 && values.max_seqlen_q < kManyQueries;
    // Among sequences of all lengths, the last tile is half empty.
    const auto tiles = [&](int64_t heads) {
      const double filled = static_cast<double>(queries) * static_cast<double>(heads) / kTileRows;
      return areShort ? std::max(filled + 0.5, 1.0) : std::ceil(filled);
    };
    return queries < kManyQueries && tiles(group) < 0.85 * tiles(1) * static_cast<double>(group);
  }

  Values &values;
  const kiln_tensor &q, &k, &v;
  const kiln_tensor *mask; ///< Null in warm-up too, which takes any tensor that it lacks to suit.
  bool isPacked;
  int64_t group;   ///< Heads that share their keys.
  int64_t queries; ///< In a sequence; if packed, their mean.
  int64_t sequences;
};

Options plan(Values values, const Arguments &arguments, bool areResultsStrided) {
  inferFromTensors(values, arguments);
  values.strided |= areResultsStrided;
  const Chooser chooser(values, arguments);
  const bool isLatent = chooser.chooseLatent();
  chooser.chooseTiles();
  chooser.chooseSharing(arguments);
  return Options(values, {.isLatent = isLatent,
                          .hasPlainResults = !areResultsStrided,
                          .decodeRows = chooser.chooseDecodeRows(),
                          .turnsValues = chooser.chooseTurning(),
                          .tilesBias = chooser.chooseTiledBias(arguments.bias),
                          .hasFewKeys = chooser.chooseFewKeys()});
}

} // namespace

Options planForward(const kiln_plan_options &given, const Arguments &arguments) {
  Values values = Values::of(given);
  // An invariant call keeps its bits whether or not it asks for the lse.
  values.without_lse |= !arguments.lse && (values.forbidden & KILN_CHOICE_WITHOUT_LSE) == 0 &&
                        !values.batch_invariant && values.splits != KILN_SPLITS_INVARIANT;
  return plan(values, arguments,
              given.strided || needStrided({arguments.out, arguments.remainder}));
}

BackwardOptions planBackward(const kiln_plan_options &given, kiln_backward_options backward,
                             const Arguments &forward, const kiln_backward_arguments &arguments) {
  Values values = Values::of(given);
  values.forbidden |= KILN_CHOICE_LATENT | KILN_CHOICE_TURN_VALUES;
  const bool areResultsStrided =
      given.strided ||
      needStrided({forward.out, forward.remainder, arguments.out_gradient, arguments.q_gradient,
                   arguments.k_gradient, arguments.v_gradient});
  const StandIns standIns(forward);
  const Options options = plan(values, standIns.arguments, areResultsStrided);

  for (const auto &[flag, place] : {std::pair(KILN_GRADIENT_Q, arguments.q_gradient),
                                    std::pair(KILN_GRADIENT_K, arguments.k_gradient),
                                    std::pair(KILN_GRADIENT_V, arguments.v_gradient),
                                    std::pair(KILN_GRADIENT_BIAS, arguments.bias_gradient),
                                    std::pair(KILN_GRADIENT_SINKS, arguments.sinks_gradient)})
    backward.gradients |= place ? flag : 0;
  if (options.isInFp8() && arguments.out_gradient && backward.out_gradient_dtype == kiln_dtype{})
    backward.out_gradient_dtype = arguments.out_gradient->dtype;
  if (arguments.out_gradient_descale && backward.out_gradient_block == 0)
    backward.out_gradient_block = options.precision ? KILN_NARROW_BLOCK : options.qBlock;
  // It saves two dots in seven. On an H100 it is slower all the same: docs/performance.md.
  const bool prefersOnePass =
      options.device.type == KILN_DEVICE_CPU && (values.forbidden & KILN_CHOICE_ONE_PASS) == 0;
  return {options, backward, prefersOnePass, Chooser(values, standIns.arguments).chooseCutting()};
}

} // namespace kiln::attention
