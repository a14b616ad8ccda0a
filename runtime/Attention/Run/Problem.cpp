#include "runtime/Attention/Run/Problem.h"

#include "runtime/Attention/Checks.h"
#include "runtime/Attention/Run/Limits.h"
#include "runtime/Attention/Run/Step.h"

namespace kiln::attention {
namespace {

class Reader {
public:
  Reader(Operands &operands, const Options &options, const Arguments &given)
      : operands(operands), options(options), given(given) {}

  Shape read() {
    readQueriesAndKeys();
    forEachOption([&]<size_t kRow> {
      if constexpr (kOptions[kRow].parameter.has_value())
        readOption<kRow>(kPlace<kRow>);
    });
    operands.pass("scale", options.factor);
    readDescales();
    readCaptures();
    return shape;
  }

private:
  void readQueriesAndKeys() {
    shape.headDim = {"head_dim", options.head_dim};
    shape.valueDim = {"value_dim", options.value_dim};
    const Axis width{"head_dim", options.head_dim + (options.isLatent ? options.value_dim : 0)};

    const bool packed = options.query_layout == KILN_LAYOUT_PACKED;
    Axis slabs = packed ? Axis{} : any("batch"), tokens = any(packed ? "tokens" : "queries");
    const Tensor q = take("q", given.q, {slabs, tokens, any("heads"), width});
    shape.querySlabs = {slabs.name, q.shape[kSlab]};
    shape.queries = {tokens.name, q.shape[kToken]};
    shape.heads = {"heads", q.shape[kHead]};
    shape.batch =
        takeQueryOffsets(operands, options.query_layout, given.cu_seqlens_q, q.shape[kSlab]);

    slabs = shape.batch, tokens = any("keys");
    if (options.key_layout == KILN_LAYOUT_PACKED)
      slabs = {}, tokens = any("tokens");
    if (options.has_cache_batch_idx)
      slabs = any("sequences");
    if (options.hasPages())
      slabs = any("pages"), tokens = {"page_size", options.page_size};
    const Tensor k = take("k", given.k, {slabs, tokens, any("kv heads"), width});
    shape.keySlabs = {slabs.name, k.shape[kSlab]};
    shape.keys = {tokens.name, k.shape[kToken]};
    shape.kvHeads = {"kv heads", k.shape[kHead]};
    shape.scoreKeys = {"keys", k.shape[kToken], options.key_layout == KILN_LAYOUT_DENSE};
    const Tensor &v = operands.read(
        "v", take("v", given.v, {shape.keySlabs, shape.keys, shape.kvHeads, shape.valueDim}));
    if (const int64_t heads = q.shape[kHead], kvHeads = k.shape[kHead];
        kvHeads > 0 ? heads % kvHeads != 0 : heads != 0)
      refuse("k: its {} heads must divide q's {}", kvHeads, heads);

    if (!options.isLatent) {
      operands.read("q", q), operands.read("k", k);
      return;
    }
    if (!isStartOf(k, v))
      refuse("v: the plan is for one that is the start of k");
    operands.read("qv.queries", q.columns(0, options.value_dim));
    operands.read("q", q.columns(options.value_dim, options.head_dim));
    operands.read("k", k.columns(options.value_dim, options.head_dim));
  }

  // These are compiled for each row, so that an option that is off costs a comparison or two.

  template <size_t kRow, typename Number>
  void readOption(Number Values::*place) {
    using Wide = std::conditional_t<std::is_integral_v<Number>, int64_t, double>;
    // A field of another option's hook may be needed even at its default.
    if (!kOptions[kRow].hookName || isOn<kRow>(options))
      operands.pass(*kOptions[kRow].parameter, Wide{options.*place});
  }

  template <size_t kRow>
  void readOption(int64_t Arguments::*place) {
    const Option &option = kOptions[kRow];
    if (isOn<kRow>(options))
      operands.pass(*option.parameter, given.*place);
    else if (given.*place != 0)
      refuse("{}: it is given, but the plan's {} does not announce it", option.name,
             option.announced.field);
  }

  template <size_t kRow>
  void readOption(TensorPlace place) {
    const bool isCut = place == &Arguments::qv && options.isLatent;
    if (const bool isPlanned = isOn<kRow>(options) && !isCut; isPlanned || given.*place)
      readTensor(kOptions[kRow], given.*place, isPlanned);
  }

  void readTensor(const Option &option, const kiln_tensor *tensor, bool isPlanned) {
    isAnnounced(option.name.data(), tensor, isPlanned, option.announced.field);
    operands.read(*option.parameter, takeAs(option.form, option.name.data(), tensor));
  }

  Tensor takeAs(Form form, const char *name, const kiln_tensor *tensor) {
    switch (form) {
    case Form::PerSequence:
      return inWords(take(name, tensor, {shape.batch}));
    case Form::Flags:
      return take(name, tensor, {shape.batch});
    case Form::Starts:
      return inWords(takeAs(Form::Bounds, name, tensor));
    case Form::Bounds:
      return take(name, tensor, {{"batch + 1", shape.batch.extent + 1}});
    case Form::Table:
      return pageIds(
          take(name, tensor,
               {options.has_cache_batch_idx ? any("sequences") : shape.batch, any("pages")}));
    case Form::List:
      return pageIds(take(name, tensor, {any("pages")}));
    case Form::PerHead:
      operands.pass("sinks.is_f16", int64_t{tensor->dtype == KILN_DTYPE_F16});
      return inHalves(take(name, tensor, {shape.heads}));
    case Form::Slopes:
      return take(
          name, tensor,
          {tensor->rank == 1 ? Axis{.extent = shape.batch.extent} : shape.batch, shape.heads});
    case Form::Scores:
      return scores(name, tensor, shape.scoreKeys);
    case Form::Mask:
      return isMaskFlat() ? flatMask(name, tensor, KILN_DTYPE_BOOL)
                          : scores(name, tensor, shape.scoreKeys);
    case Form::Bits:
      return isMaskFlat() ? flatMask(name, tensor, KILN_DTYPE_I8) : bits(name, tensor);
    case Form::Tree:
      return broadcast(name, tensor, {shape.batch, any("queries"), any("queries")});
    case Form::Picks:
      return picks(name, tensor);
    case Form::Outs:
      return take(name, tensor, {shape.querySlabs, shape.queries, shape.heads, shape.valueDim});
    case Form::Seed:
      return takeSeed(tensor);
    default:
      return takeNumber(name, tensor);
    }
  }

  /// They bound a sequence's keys, and their rows come before those of any scores.
  Tensor pageIds(const Tensor &ids) {
    const int64_t pages = std::min(ids.shape[ids.rank - 1], kCountLimit / options.page_size);
    shape.scoreKeys.extent = pages * options.page_size;
    return ids;
  }

  Tensor scores(const char *name, const kiln_tensor *tensor, Axis keys) const {
    return broadcast(name, tensor, {shape.querySlabs, shape.heads, shape.queries, keys});
  }

  Tensor picks(const char *name, const kiln_tensor *tensor) const {
    const Tensor ids =
        broadcast(name, tensor, {shape.querySlabs, shape.queries, shape.kvHeads, any("indices")});
    if (ids.shape[3] > kCountLimit / 2 / std::max(options.key_indices_block, 1))
      refuse("{}: each query may pick {} keys", name, kCountLimit / 2);
    // Each query's heads fill whole tiles.
    if (shape.queries.extent > kCountLimit / (shape.heads.extent + KILN_MASK_BLOCK))
      refuse("q: {} queries are too many for {}", shape.queries.extent, name);
    return inWords(ids);
  }

  bool isMaskFlat() const { return options.mask_kind >= KILN_MASK_FLAT_BITS; }

  /// One hook reads both kinds, as bytes.
  Tensor flatMask(const char *name, const kiln_tensor *tensor, kiln_dtype dtype) {
    Tensor bytes = take(name, tensor, {any("bytes")});
    if (bytes.dtype != dtype)
      refuse("{}: expected dtype {}, got {}", name, spell(dtype), spell(bytes.dtype));
    bytes.dtype = KILN_DTYPE_I8;
    operands.pass("visible.packing", int64_t{dtype == KILN_DTYPE_BOOL ? 0 : 3});
    return operands.pass("visible.flat_bits", bytes);
  }

  Tensor bits(const char *name, const kiln_tensor *tensor) const {
    const Tensor rows = scores(name, tensor, any("bytes"));
    const int64_t bytes = rows.shape[3], keys = shape.scoreKeys.extent;
    if (shape.scoreKeys.exact && bytes < divideUp(keys, 8))
      refuse("{}: rows of {} bytes are too short for {} keys", name, bytes, keys);
    if (shape.scoreKeys.exact && bytes == keys && keys > 1)
      refuse("{}: it has a byte for each key; pack eight into each, or pass it as mask", name);
    return rows;
  }

  void readDescales() {
    const auto read = [&](Name hook, const char *name, const kiln_tensor *tensor,
                          const Descaled &of, int32_t block, kiln_dtype dtype) {
      if (tensor && options.precision && !isFp8(dtype))
        refuse("{} and precision exclude each other", name);
      if (tensor)
        expectFp8Inputs(name, dtype);
      if (isFp8(dtype))
        takeDescale(name, tensor, of, block).addTo(operands, hook, Operands::Use::Read);
    };
    const Descaled queries = shape.ofQueries(options), keys = shape.ofKeys(options);
    read("q_descale", "q_descale", given.q_descale, queries, options.qBlock, options.dtype);
    const auto readOfCache = [&](Name hook, const char *name, const kiln_tensor *tensor,
                                 int32_t block, kiln_dtype dtype) {
      const Axis parts{"parts", divideUp(options.value_dim, KILN_LATENT_PART)};
      if (options.latent_descales && isFp8(dtype))
        operands.read(hook / "factors",
                      take(name, tensor, {shape.keySlabs, shape.keys, shape.kvHeads, parts}));
      else if (options.token_descales && isFp8(dtype))
        operands.read(hook / "factors",
                      take(name, tensor, {shape.keySlabs, shape.keys, shape.kvHeads}));
      else
        read(hook, name, tensor, keys, block, dtype);
    };
    readOfCache("k_descale", "k_descale", given.k_descale, options.kBlock,
                options.compiled.keyDtype);
    readOfCache("v_descale", "v_descale", given.v_descale, options.vBlock, options.kv_dtype);
  }

  void readCaptures() {
    if (given.capture_count > 0 && !given.captures)
      refuse("captures: must not be null");
    operands.captures = {given.captures, given.capture_count};
    for (const kiln_capture &capture : operands.captures) {
      if (!capture.name)
        refuse("captures: each must have a name");
      const auto owns = [&](const auto &mod) { return hookOf(capture.name) == mod.first; };
      if (std::ranges::none_of(options.compiled.mods, owns))
        refuse("{}: it is given, but the plan has no such mod", capture.name);
    }
  }

  Operands &operands;
  const Options &options;
  const Arguments &given;
  Shape shape;
};

} // namespace

Shape takeProblem(Operands &operands, const Options &options, const Arguments &arguments) {
  const Shape shape = Reader(operands, options, arguments).read();
  checkLengths(shape);
  if (options.compiled.firstWith(kMoves))
    checkPositions(shape, arguments.query_offset, arguments.key_offset);
  if (shape.scoreKeys.extent * options.cp_world_size > kCountLimit)
    refuse("k: its keys, times cp_world_size, must not pass {}", kCountLimit);
  return shape;
}

Axis takeQueryOffsets(Operands &operands, kiln_layout layout, const kiln_tensor *offsets,
                      int64_t slabs, const char *name) {
  if (!isAnnounced(name, offsets, layout == KILN_LAYOUT_PACKED, "query_layout"))
    return {"batch", slabs};
  operands.read("query_layout.offsets", take(name, offsets, {any("batch + 1")}));
  if (offsets->shape[0] < 1)
    refuse("{}: expected batch + 1 entries, got none", name);
  return {"batch", offsets->shape[0] - 1};
}

Tensor takeSeed(const kiln_tensor *seed) {
  const bool hasCount = seed && seed->rank == 1 && seed->shape[0] == 2;
  return broadcast("dropout_seed", seed, {{"seeds", hasCount ? 2 : 1}});
}

} // namespace kiln::attention
