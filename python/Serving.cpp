// <kiln/serving.h> for Python.
#include "python/Plans.h"

namespace kiln {
namespace {

#define KILN_FIELD(name, ...) {#name, &kiln_append_arguments::name, __VA_ARGS__}
constexpr auto kAppendFields = std::to_array<Field<kiln_append_arguments>>(
    {KILN_FIELD(k), KILN_FIELD(v), KILN_FIELD(k_cache, kStored), KILN_FIELD(v_cache, kStored),
     KILN_FIELD(slot_mapping), KILN_FIELD(positions), KILN_FIELD(batch_indices),
     KILN_FIELD(block_table, kAnyStride), KILN_FIELD(page_indptr, kAnyStride),
     KILN_FIELD(page_indices, kAnyStride), KILN_FIELD(cos), KILN_FIELD(sin),
     KILN_FIELD(k_descale, kAnyFloat), KILN_FIELD(v_descale, kAnyFloat)});
#undef KILN_FIELD

#define KILN_FIELD(name) {#name, &kiln_merge_arguments::name}
constexpr auto kMergeFields = std::to_array<Field<kiln_merge_arguments>>(
    {KILN_FIELD(outs), KILN_FIELD(lses), KILN_FIELD(more_outs), KILN_FIELD(more_lses),
     KILN_FIELD(out), KILN_FIELD(lse)});
#undef KILN_FIELD

#define KILN_FIELD(name, ...) {#name, &kiln_index_arguments::name, __VA_ARGS__}
constexpr auto kIndexFields = std::to_array<Field<kiln_index_arguments>>(
    {KILN_FIELD(q), KILN_FIELD(k), KILN_FIELD(weights, kAnyFloat), KILN_FIELD(k_descale, kAnyFloat),
     KILN_FIELD(indices), KILN_FIELD(scores), KILN_FIELD(cu_seqlens_q, kAnyStride),
     KILN_FIELD(cu_seqlens_k, kAnyStride), KILN_FIELD(block_table, kAnyStride),
     KILN_FIELD(seqused_k)});
#undef KILN_FIELD

kiln_layout cacheLayout(const kiln_append_arguments &given) {
  if (given.block_table && (given.page_indptr || given.page_indices))
    refuse("block_table and page_indptr exclude each other");
  if (!given.page_indptr != !given.page_indices)
    refuse("{}",
           given.page_indptr ? "page_indptr needs page_indices" : "page_indices needs page_indptr");
  return given.block_table   ? KILN_LAYOUT_BLOCK_TABLE
         : given.page_indptr ? KILN_LAYOUT_PAGE_LIST
                             : KILN_LAYOUT_DENSE;
}

/// Returns whether all its tensors passed the screen.
bool append(const nb::dict &given, Screen screen) {
  Call call(given, screen);
  kiln_append_options options;
  clear(options);
  bool isInterleaved = false;
  auto arguments = call.tensors(kAppendFields, [&](const Argument &argument) {
    if (argument.key == Name("interleaved"))
      isInterleaved = argument.flag();
    else if (argument.key == Name("keeps_places"))
      options.keeps_places = argument.flag();
    else if (argument.key == Name("token_descales"))
      options.token_descales = argument.flag();
    else if (argument.key == Name("kv_dtype"))
      options.cache_dtype = floatDtype(argument.value, argument.name);
  });
  if (call.isDeclined())
    return false;
  options.device = required(arguments.k, "k").device;
  options.dtype = arguments.k->dtype;
  if (options.cache_dtype == kiln_dtype{})
    options.cache_dtype = required(arguments.k_cache, "k_cache").dtype;
  options.cache_layout = cacheLayout(arguments);
  arguments.clears_left_out = options.keeps_places;
  options.addressing = arguments.slot_mapping ? KILN_ADDRESS_BY_SLOT : KILN_ADDRESS_BY_POSITION;
  if (arguments.cos) {
    options.rotary = isInterleaved ? KILN_ROTARY_INTERLEAVED : KILN_ROTARY_HALVES;
    options.angle_dtype = arguments.cos->dtype;
  }
  const auto plan = rememberedPlan(
      kiln_append_plan_create, kiln_append_plan_destroy, options,
      {{"dtype", "k's dtype"}, {"cache_dtype", "k_cache's dtype"}, {"angle_dtype", "cos's dtype"}});
  checkEarlierCalls(options.device);
  Launch(options.device, 0).run(kiln_append_plan_run, plan.get(), &arguments);
  return true;
}

void merge(const nb::dict &given) {
  Call call(given);
  const kiln_merge_arguments arguments = call.tensors(kMergeFields);
  kiln_merge_options options;
  clear(options);
  options.device = required(arguments.outs, "outs").device;
  options.dtype = arguments.outs->dtype;
  options.base_2 = call.flag("base_2");
  const auto plan = rememberedPlan(kiln_merge_plan_create, kiln_merge_plan_destroy, options,
                                   {{"dtype", "outs' dtype"}});
  Launch(options.device, 0).run(kiln_merge_plan_run, plan.get(), &arguments);
}

/// Python has checked the ranks of q and k.
void indexKeys(const nb::dict &given) {
  Call call(given);
  kiln_index_arguments arguments = call.tensors(kIndexFields);
  arguments.causal = call.flag("causal");
  const kiln_tensor &q = required(arguments.q, "q"), &k = required(arguments.k, "k");
  if (arguments.block_table && arguments.cu_seqlens_k)
    refuse("block_table and cu_seqlens_k exclude each other");
  if (arguments.block_table && !arguments.seqused_k)
    refuse("block_table needs seqused_k");
  const auto extent = [](const kiln_tensor &x, int fromEnd) {
    return static_cast<int32_t>(std::min<int64_t>(x.shape[x.rank - fromEnd], INT32_MAX));
  };
  kiln_index_options options;
  clear(options);
  options.device = q.device;
  options.dtype = q.dtype;
  options.head_dim = extent(q, 1);
  options.group = std::max(extent(q, 2) / std::max(extent(k, 2), 1), 1);
  options.query_layout = arguments.cu_seqlens_q ? KILN_LAYOUT_PACKED : KILN_LAYOUT_DENSE;
  options.key_layout = arguments.cu_seqlens_k  ? KILN_LAYOUT_PACKED
                       : arguments.block_table ? KILN_LAYOUT_BLOCK_TABLE
                                               : KILN_LAYOUT_DENSE;
  options.page_size = arguments.block_table ? extent(k, 3) : 0;
  options.has_seqused_k = arguments.seqused_k != nullptr;
  options.strided = kiln_needs_strided(&q) || kiln_needs_strided(&k);
  const auto plan = rememberedPlan(kiln_index_plan_create, kiln_index_plan_destroy, options,
                                   {{"dtype", "q's dtype"},
                                    {"head_dim", "q's head size"},
                                    {"group", "q's heads for each of k's"},
                                    {"page_size", "k's page size"}});
  checkEarlierCalls(options.device);
  Launch(options.device, 0).run(kiln_index_plan_run, plan.get(), &arguments);
}

} // namespace

void defineServing(nb::module_ &module) {
  module.def("append", [](const nb::dict &given) { append(given, Screen::None); });
  module.def("append_if_plain", [](const nb::dict &given, bool isGradEnabled) {
    return append(given, plainOnly(isGradEnabled));
  });
  module.def("merge", merge);
  module.def("index", indexKeys);
}

} // namespace kiln
