#include "runtime/Attention/Plans/Append.h"

#include "runtime/Attention/Checks.h"
#include "runtime/Attention/Run/Limits.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {
namespace {

kiln_append_options checked(kiln_append_options options) {
  if (options.cache_dtype == kiln_dtype{})
    options.cache_dtype = options.dtype;
  if (options.angle_dtype == kiln_dtype{})
    options.angle_dtype = KILN_DTYPE_F32;
  expectFloats("dtype", options.dtype);
  expectFloats("cache_dtype", options.cache_dtype);
  expectFloats("angle_dtype", options.angle_dtype);
  expectWithin("rotary", options.rotary, KILN_ROTARY_NONE, KILN_ROTARY_INTERLEAVED);
  expectWithin("cache_layout", options.cache_layout, KILN_LAYOUT_DENSE, KILN_LAYOUT_PAGE_LIST);
  if (options.cache_layout == KILN_LAYOUT_PACKED)
    refuse("cache_layout: a packed tensor has no room to append to");
  if (options.keeps_places && options.cache_layout != KILN_LAYOUT_DENSE)
    refuse("cache_layout: tokens that keep their places go to no pages");
  expectWithin("addressing", options.addressing, KILN_ADDRESS_BY_POSITION, KILN_ADDRESS_BY_SLOT);
  if (options.addressing == KILN_ADDRESS_BY_SLOT &&
      (options.keeps_places || options.cache_layout != KILN_LAYOUT_DENSE))
    refuse("slot_mapping: it says where each token goes, so it excludes {}",
           options.keeps_places ? "keeps_places" : "page ids");
  if (options.token_descales && !isFp8(options.cache_dtype))
    refuse("token_descales: they are for a cache in fp8, not {}", spell(options.cache_dtype));
  return options;
}

Suspects suspectsOf(const kiln_append_options &options) {
  Suspects suspects;
  suspects[kKeyLengths] = "positions";
  suspects[kPageIds] = std::array{"", "", "block_table", "page_indices"}.at(options.cache_layout);
  if (options.addressing == KILN_ADDRESS_BY_SLOT)
    suspects[kSlots] = "slot_mapping";
  return suspects;
}

} // namespace

Module AppendPlan::module(const kiln_append_options &given) {
  constexpr std::array kPlaces{"in_slabs", "", "InBlockTable", "InPageList"};
  const kiln_append_options options = checked(given);
  Module module{
      "append",
      {{"T", spell(options.dtype)},
       {"KV_T", spell(options.cache_dtype)},
       {"ANGLE_T", spell(options.angle_dtype)},
       {"place", options.keeps_places ? "None" : kPlaces.at(options.cache_layout)},
       {"rotary", options.rotary == KILN_ROTARY_NONE ? "None" : "Rotary"},
       {"pairing", options.rotary == KILN_ROTARY_INTERLEAVED ? "interleaved" : "halves"}}};
  if (options.addressing == KILN_ADDRESS_BY_SLOT)
    module.constants["place"] = "InSlots";
  if (options.token_descales)
    module.constants["k_descale"] = module.constants["v_descale"] = "Measured";
  return module;
}

AppendPlan::AppendPlan(const kiln_append_options &options)
    : planned(checked(options)), step(module(options), options.device),
      status(options.device, suspectsOf(options)), columns(step.constant("COLUMNS")) {}

void AppendPlan::takeCaches(Operands &operands, const kiln_append_arguments &given, Axis slabs,
                            Axis tokens) const {
  const Tensor &k = operands["k"];
  const Axis heads{"heads", k.shape[kHead]};
  Axis pages = planned.keeps_places ? slabs : any("slabs");
  Axis slots = planned.keeps_places ? tokens : any("capacity");
  if (hasSlots() && given.k_cache && given.k_cache->rank == 3)
    pages = any("slots"), slots = {};
  const Tensor &kCache =
      operands.write("k_cache", takeOutput("k_cache", given.k_cache,
                                           {pages, slots, heads, {"head_dim", k.shape[kWidth]}}));
  pages = {pages.name, kCache.shape[kSlab]}, slots = {slots.name, kCache.shape[kToken]};
  if ((hasSlots() || planned.cache_layout != KILN_LAYOUT_DENSE) && slots.extent == 0)
    refuse("k_cache: its pages hold no token");

  const bool hasValues = given.v || given.v_cache;
  const Tensor &v =
      operands.read("v", hasValues ? take("v", given.v, {slabs, tokens, heads, any("value_dim")})
                                   : nothing("v", planned.dtype, planned.device, 4));
  operands.write("v_cache", hasValues
                                ? takeOutput("v_cache", given.v_cache,
                                             {pages, slots, heads, {"value_dim", v.shape[kWidth]}})
                                : nothing("v_cache", planned.cache_dtype, planned.device, 4));

  const auto takeDescale = [&](Name field, const char *name, const kiln_tensor *tensor,
                               bool isNeeded) {
    if (!planned.token_descales)
      operands.read(field, tensor ? broadcast(name, tensor, {heads})
                                  : nothing(name, KILN_DTYPE_F32, planned.device, 1));
    else
      operands.write(field, isNeeded ? takeOutput(name, tensor, {pages, slots, heads})
                                     : nothing(name, KILN_DTYPE_F32, planned.device, 3));
  };
  takeDescale("k_descale.factors", "k_descale", given.k_descale, true);
  takeDescale("v_descale.factors", "v_descale", given.v_descale, hasValues);
}

void AppendPlan::takePlaces(Operands &operands, const kiln_append_arguments &given,
                            Axes tokens) const {
  const auto takeIntegers = [&](Name parameter, const char *name, const kiln_tensor *tensor,
                                bool isNeeded) {
    operands.read(parameter, tensor || isNeeded ? inWords(broadcast(name, tensor, tokens))
                                                : nothing(name, KILN_DTYPE_I32, planned.device, 3));
  };
  if (isAnnounced("slot_mapping", given.slot_mapping, hasSlots(), "addressing"))
    takeIntegers("place.slots", "slot_mapping", given.slot_mapping, true);
  if (hasSlots() && given.batch_indices)
    refuse("slot_mapping: it says where each token goes, so it excludes batch_indices");
  takeIntegers("positions", "positions", given.positions,
               !hasSlots() || planned.rotary != KILN_ROTARY_NONE);
  takeIntegers("batches", "batch_indices", given.batch_indices, false);

  const kiln_layout layout = planned.cache_layout;
  if (isAnnounced("block_table", given.block_table, layout == KILN_LAYOUT_BLOCK_TABLE,
                  "cache_layout"))
    operands.read("place.table",
                  take("block_table", given.block_table, {any("batch"), any("pages")}));
  if (isAnnounced("page_indptr", given.page_indptr, layout == KILN_LAYOUT_PAGE_LIST,
                  "cache_layout"))
    operands.read("place.offsets", take("page_indptr", given.page_indptr, {any("batch + 1")}));
  if (isAnnounced("page_indices", given.page_indices, layout == KILN_LAYOUT_PAGE_LIST,
                  "cache_layout"))
    operands.read("place.pages", take("page_indices", given.page_indices, {any("pages")}));
}

void AppendPlan::takeAngles(Operands &operands, const kiln_append_arguments &given) const {
  const bool turns = planned.rotary != KILN_ROTARY_NONE;
  isAnnounced("sin", given.sin, turns, "rotary");
  if (!isAnnounced("cos", given.cos, turns, "rotary"))
    return;
  const Tensor &cos =
      operands.read("rotary.cos", take("cos", given.cos, {any("positions"), any("pairs")}));
  operands.read("rotary.sin",
                take("sin", given.sin, {{"positions", cos.shape[0]}, {"pairs", cos.shape[1]}}));
  if (const int64_t width = operands["k"].shape[kWidth]; 2 * cos.shape[1] > width)
    refuse("cos: {} pairs are too many for heads of {}", cos.shape[1], width);
}

void AppendPlan::run(const kiln_append_arguments &given, const kiln_launch_options &options) const {
  const bool packed = given.k && given.k->rank == 3;
  if (packed && !given.batch_indices && !planned.keeps_places && !hasSlots())
    refuse("batch_indices: a k of three axes needs them, or a slot_mapping");
  Operands operands;
  Axis slabs = packed ? Axis{} : any("batch");
  const Tensor &k =
      operands.read("k", take("k", given.k, {slabs, any("tokens"), any("heads"), any("head_dim")}));
  slabs = {slabs.name, k.shape[kSlab]};
  const Axis tokens{"tokens", k.shape[kToken]};
  takeCaches(operands, given, slabs, tokens);
  takePlaces(operands, given, {slabs, tokens});
  takeAngles(operands, given);
  if (given.clears_left_out && !planned.keeps_places)
    refuse("clears_left_out: only with keeps_places does such a token have a place");
  operands.pass("clears_left_out", int64_t{given.clears_left_out});

  // In MLA's cache the values are the start of the keys. And paged caches may be views of one pool
  // at different offsets, since only the pages that are named count.
  const Tensor &v = operands["v"], &kCache = operands["k_cache"], &vCache = operands["v_cache"];
  const bool mayShare = vCache.data == kCache.data
                            ? v.data == k.data && !planned.token_descales
                            : hasSlots() || planned.cache_layout != KILN_LAYOUT_DENSE;
  operands.expectApart([&](const Tensor &written, const Tensor &other) {
    return mayShare && &written == &vCache && &other == &kCache;
  });
  StatusWords words{};
  operands.pass("status", status.view(words));

  checkRows(k, divideUp(std::max(k.shape[kWidth], v.shape[kWidth]), columns));
  step.launch(operands, options);
  status.report(words);
}

} // namespace kiln::attention
