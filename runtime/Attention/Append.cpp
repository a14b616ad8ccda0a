#include "runtime/Attention/Append.h"

#include "runtime/Attention/Checks.h"
#include "runtime/Attention/Limits.h"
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
  return options;
}

Suspects suspectsOf(const kiln_append_options &options) {
  Suspects suspects;
  suspects[kKeyLengths] = "positions";
  suspects[kPageIds] = std::array{"", "", "block_table", "page_indices"}.at(options.cache_layout);
  return suspects;
}

} // namespace

Module AppendPlan::module(const kiln_append_options &given) {
  constexpr std::array kPlaces{"in_slabs", "", "InBlockTable", "InPageList"};
  const kiln_append_options options = checked(given);
  return {"append",
          {{"T", spell(options.dtype)},
           {"KV_T", spell(options.cache_dtype)},
           {"ANGLE_T", spell(options.angle_dtype)},
           {"place", options.keeps_places ? "None" : kPlaces.at(options.cache_layout)},
           {"rotary", options.rotary == KILN_ROTARY_NONE ? "None" : "Rotary"},
           {"pairing", options.rotary == KILN_ROTARY_INTERLEAVED ? "interleaved" : "halves"}}};
}

AppendPlan::AppendPlan(const kiln_append_options &options)
    : planned(checked(options)),
      stage(obtainModule(module(options), options.device), options.device),
      status(options.device, suspectsOf(options)) {}

void AppendPlan::takePlaces(Operands &operands, const kiln_append_arguments &given) const {
  const kiln_layout layout = planned.cache_layout;
  if (isAnnounced("block_table", given.block_table, layout == KILN_LAYOUT_BLOCK_TABLE,
                  "cache_layout"))
    operands.blockTable = take("block_table", given.block_table, {any("batch"), any("pages")});
  if (isAnnounced("page_indptr", given.page_indptr, layout == KILN_LAYOUT_PAGE_LIST,
                  "cache_layout"))
    operands.keyOffsets = take("page_indptr", given.page_indptr, {any("batch + 1")});
  if (isAnnounced("page_indices", given.page_indices, layout == KILN_LAYOUT_PAGE_LIST,
                  "cache_layout"))
    operands.pages = take("page_indices", given.page_indices, {any("pages")});
}

void AppendPlan::takeAngles(Operands &operands, const kiln_append_arguments &given) const {
  const bool turns = planned.rotary != KILN_ROTARY_NONE;
  isAnnounced("sin", given.sin, turns, "rotary");
  if (!isAnnounced("cos", given.cos, turns, "rotary"))
    return;
  const Tensor &cos = operands.cos = take("cos", given.cos, {any("positions"), any("pairs")});
  operands.sin = take("sin", given.sin, {{"positions", cos.shape[0]}, {"pairs", cos.shape[1]}});
  if (2 * cos.shape[1] > operands.k.shape[kWidth])
    refuse("cos: {} pairs are too many for heads of {}", cos.shape[1], operands.k.shape[kWidth]);
}

void AppendPlan::run(const kiln_append_arguments &given, const kiln_launch_options &options) const {
  const bool packed = given.k && given.k->rank == 3;
  if (packed && !given.batch_indices && !planned.keeps_places)
    refuse("batch_indices: a k of three axes needs them");
  Operands operands;
  Axis slabs = packed ? Axis{} : any("batch");
  const Tensor &k = operands.k =
      take("k", given.k, {slabs, any("tokens"), any("heads"), any("head_dim")});
  slabs = {slabs.name, k.shape[kSlab]};
  const Axis tokens{"tokens", k.shape[kToken]}, heads{"heads", k.shape[kHead]};

  Axis pages = planned.keeps_places ? slabs : any("slabs");
  Axis slots = planned.keeps_places ? tokens : any("capacity");
  const Tensor &cache = operands.kCache =
      takeOutput("k_cache", given.k_cache, {pages, slots, heads, {"head_dim", k.shape[kWidth]}});
  pages = {pages.name, cache.shape[kSlab]}, slots = {slots.name, cache.shape[kToken]};
  if (planned.cache_layout != KILN_LAYOUT_DENSE && slots.extent == 0)
    refuse("k_cache: its pages hold no token");
  if (given.v || given.v_cache) {
    operands.v = take("v", given.v, {slabs, tokens, heads, any("value_dim")});
    operands.vCache = takeOutput("v_cache", given.v_cache,
                                 {pages, slots, heads, {"value_dim", operands.v.shape[kWidth]}});
  } else {
    operands.v = nothing("v", planned.dtype, planned.device, 4);
    operands.vCache = nothing("v_cache", planned.cache_dtype, planned.device, 4);
  }

  const auto optional = [&](const char *name, const kiln_tensor *tensor, kiln_dtype dtype,
                            Axes axes) {
    return tensor ? broadcast(name, tensor, axes)
                  : nothing(name, dtype, planned.device, static_cast<int>(axes.size()));
  };
  operands.positions = broadcast("positions", given.positions, {slabs, tokens});
  operands.batches =
      optional("batch_indices", given.batch_indices, KILN_DTYPE_I32, {slabs, tokens});
  operands.kDescale.factors = optional("k_descale", given.k_descale, KILN_DTYPE_F32, {heads});
  operands.vDescale.factors = optional("v_descale", given.v_descale, KILN_DTYPE_F32, {heads});
  takePlaces(operands, given);
  takeAngles(operands, given);
  // In MLA's cache the values are the start of the keys. And paged caches may be views of one pool
  // at different offsets, since only the pages that are named count.
  if (operands.vCache.data == cache.data ? operands.v.data != k.data
                                         : planned.cache_layout == KILN_LAYOUT_DENSE)
    expectApart({{&cache, &operands.vCache}}, {});
  for (const Tensor *written : {&operands.kCache, &operands.vCache})
    expectApart({{written}}, {{&k, &operands.v, &operands.positions, &operands.batches,
                               &operands.cos, &operands.sin}});
  StatusWords words{};
  operands.status = status.view(words);

  ArgumentBlock block = stage.bind(operands);
  checkRows(k, 1);
  stage.launcher().launch(block, options);
  status.report(words);
}

} // namespace kiln::attention
