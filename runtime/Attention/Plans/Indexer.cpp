#include "runtime/Attention/Plans/Indexer.h"

#include "runtime/Attention/Checks.h"
#include "runtime/Attention/Run/Limits.h"
#include "runtime/Support/Dtype.h"

namespace kiln::attention {
namespace {

constexpr int kWidestHead = 256, kLargestGroup = 128;

const char *hookFor(kiln_layout layout) {
  return std::array{"Dense", "Packed", "BlockTable"}.at(layout);
}

void checkIndexer(const kiln_index_options &options) {
  expectFloats("dtype", options.dtype);
  expectWithin("head_dim", options.head_dim, 1, kWidestHead);
  expectWithin("group", options.group, 1, kLargestGroup);
  expectWithin("query_layout", options.query_layout, KILN_LAYOUT_DENSE, KILN_LAYOUT_PACKED);
  expectWithin("key_layout", options.key_layout, KILN_LAYOUT_DENSE, KILN_LAYOUT_BLOCK_TABLE);
  if (options.key_layout == KILN_LAYOUT_BLOCK_TABLE)
    atLeast("page_size", options.page_size, 1);
}

Suspects suspectsOf(const kiln_index_options &options) {
  Suspects suspects;
  suspects[kQueryLayout] = "cu_seqlens_q";
  suspects[kKeyLayout] = "cu_seqlens_k";
  suspects[kKeyLengths] = options.has_seqused_k ? "seqused_k or max_seqlen_k" : "max_seqlen_k";
  suspects[kPageIds] = "block_table";
  return suspects;
}

} // namespace

std::vector<Module> IndexPlan::modules(const kiln_index_options &options) {
  checkIndexer(options);
  Module top{"index_top",
             {{"T", spell(options.dtype)},
              {"query_layout", hookFor(options.query_layout)},
              {"key_layout", hookFor(options.key_layout)}}};
  if (options.has_seqused_k)
    top.constants["key_lengths"] = nlohmann::json::array({"Lengths"});
  Module scores{"index_scores", top.constants};
  scores.constants.update(
      {{"HEAD_DIM", 32 * divideUp(options.head_dim, 32)},
       {"GROUP", 32 * divideUp(options.group, 32)},
       {"PAGE_SIZE", options.key_layout == KILN_LAYOUT_BLOCK_TABLE ? options.page_size : 0},
       {"STRIDED", options.strided}});
  return {scores, top};
}

IndexPlan::IndexPlan(const kiln_index_options &options, Loader loader)
    : planned(options), scorer(loader.next()), selector(loader.next()),
      status(options.device, suspectsOf(options)), queriesInTicket(scorer.constant("QUERIES")),
      keysInTicket(scorer.constant("STRETCH")) {}

int64_t IndexPlan::takeQueries(Operands &operands, const kiln_index_arguments &given) const {
  const bool isPacked = isAnnounced("cu_seqlens_q", given.cu_seqlens_q,
                                    planned.query_layout == KILN_LAYOUT_PACKED, "query_layout");
  const Axis slabs = isPacked ? Axis{} : any("batch");
  const Tensor &q = operands.read(
      "q",
      take("q", given.q, {slabs, any("queries"), any("heads"), {"head_dim", planned.head_dim}}));
  operands.read("weights", broadcast("weights", given.weights,
                                     {{slabs.name, q.shape[kSlab]},
                                      {"queries", q.shape[kToken]},
                                      {"heads", q.shape[kHead]}}));
  if (!isPacked)
    return q.shape[kSlab];
  const Tensor offsets = take("cu_seqlens_q", given.cu_seqlens_q, {any("batch + 1")});
  operands.read("query_layout.offsets", offsets);
  return atLeast("cu_seqlens_q's length", offsets.shape[0], 1) - 1;
}

void IndexPlan::takeKeys(Operands &operands, const kiln_index_arguments &given,
                         int64_t batch) const {
  Axis slabs{"batch", batch}, tokens = any("keys");
  if (isAnnounced("cu_seqlens_k", given.cu_seqlens_k, planned.key_layout == KILN_LAYOUT_PACKED,
                  "key_layout")) {
    operands.read("key_layout.offsets",
                  take("cu_seqlens_k", given.cu_seqlens_k, {{"batch + 1", batch + 1}}));
    slabs = {};
  }
  if (isAnnounced("block_table", given.block_table, planned.key_layout == KILN_LAYOUT_BLOCK_TABLE,
                  "key_layout")) {
    operands.read("key_layout.table",
                  take("block_table", given.block_table, {slabs, any("pages")}));
    slabs = any("pages"), tokens = {"page_size", planned.page_size};
  }
  if (isAnnounced("seqused_k", given.seqused_k, planned.has_seqused_k, "has_seqused_k"))
    operands.read("key_lengths.lengths",
                  inWords(take("seqused_k", given.seqused_k, {{"batch", batch}})));

  const Tensor &k = operands.read(
      "k", take("k", given.k, {slabs, tokens, any("kv_heads"), {"head_dim", planned.head_dim}}));
  if (const int64_t heads = operands["q"].shape[kHead]; heads != k.shape[kHead] * planned.group)
    refuse("k: its {} heads do not part q's {} into groups of {}", k.shape[kHead], heads,
           planned.group);
  operands.read("descales", given.k_descale
                                ? broadcast("k_descale", given.k_descale,
                                            {{slabs.name, k.shape[kSlab]},
                                             {tokens.name, k.shape[kToken]},
                                             {"kv_heads", k.shape[kHead]}})
                                : nothing("k_descale", KILN_DTYPE_F32, planned.device, 3));
}

void IndexPlan::run(const kiln_index_arguments &given, const kiln_launch_options &options) const {
  Operands operands;
  const int64_t batch = takeQueries(operands, given);
  takeKeys(operands, given, batch);
  const Tensor &q = operands["q"];
  const Axis slabs = given.cu_seqlens_q ? Axis{} : Axis{"batch", batch};
  const Axis heads{"kv_heads", operands["k"].shape[kHead]};
  const Tensor &indices = operands.write(
      "indices", takeOutput("indices", given.indices,
                            {slabs, {"queries", q.shape[kToken]}, heads, any("count")}));
  const Tensor &scores = operands.write(
      "scores", takeOutput("scores", given.scores, {any("rows"), heads, any("max_seqlen_k")}));
  operands.expectApart();
  StatusWords words{};
  operands.pass("status", status.view(words));
  operands.pass("causal", int64_t{given.causal});

  const int64_t queries = q.shape[kSlab] * q.shape[kToken];
  const int64_t rows = atLeast("scores' rows", scores.shape[0], queries > 0);
  expectWithin("max_seqlen_k", scores.shape[2], 0, kCountLimit);
  checkRows(indices, 1);
  checkTickets(indices, {planned.query_layout, batch, queriesInTicket, 1,
                         divideUp(scores.shape[2], keysInTicket)});
  for (int64_t first = 0; first < queries; first += rows) {
    Operands round(&operands);
    round.pass("first_query", first);
    scorer.launch(round, options);
    selector.launch(round, options);
  }
  status.report(words);
}

} // namespace kiln::attention
