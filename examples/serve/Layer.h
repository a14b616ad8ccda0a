// One layer's use of Kiln. Everything is compiled and allocated at the start, for the largest
// batch. Each step is then planned from its own tensors.
#pragma once

#include <functional>

#include <kiln/kiln.hpp>

#include "Model.h"
#include "Scheduler.h"

namespace serve {

/// A tensor that stays where it is, as a graph needs, and a copy on the host.
template <typename T>
struct Array {
  Array(kiln_device device, kiln_dtype dtype, std::initializer_list<int64_t> shape)
      : host(std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies())),
        memory(device, host.size() * sizeof(T)),
        tensor(kiln::denseTensor(memory.data(), dtype, device, shape)) {}

  kiln_tensor first(int64_t rows) const {
    kiln_tensor part = tensor;
    part.shape[0] = rows;
    return part;
  }

  void upload(int64_t rows) const {
    kiln::check(kiln_copy_to_device(tensor.device, tensor.data, host.data(),
                                    rows * tensor.strides[0] * sizeof(T)));
  }

  std::vector<T> host;
  kiln::Buffer memory;
  kiln_tensor tensor;
};

class Layer {
public:
  /// Compiles and loads every kernel that a layer may need.
  static void warm(kiln_device device) {
    kiln::warm(kAttention, {.heads = kHeads, .kv_heads = kKvHeads},
               {.device = device,
                .query_layouts = KILN_FLAG(KILN_LAYOUT_PACKED),
                .key_layouts = KILN_FLAG(KILN_LAYOUT_BLOCK_TABLE),
                .page_sizes = &kPageSize,
                .page_size_count = 1,
                .max_sequences = kMaxBatch,
                .max_tokens = kMaxTokens,
                .max_keys = kMaxLength});
  }

  explicit Layer(kiln_device device) : device(device) {}

  /// Copies a step's tokens and tables to the device, and returns how many tokens it has. The
  /// batch is padded with empty sequences, and the tokens with some that are in none.
  int load(const std::vector<Request> &batch) {
    int token = 0;
    for (int index = 0; index < kMaxBatch; ++index) {
      lengths.host[index] = 0;
      if (index < std::ssize(batch)) {
        const Request &request = batch[index];
        for (int position = request.cached; position < request.cached + request.fresh; ++position)
          project(token++, index, request.id, position);
        lengths.host[index] = request.cached + request.fresh;
        std::ranges::copy(request.pages, &table.host[size_t{kMaxPages} * index]);
      }
      offsets.host[index + 1] = token;
    }
    std::fill(positions.host.begin() + token, positions.host.end(), -1);

    for (const Array<Bf16> *array : {&q, &k, &v})
      array->upload(token);
    for (const Array<int32_t> *array : {&positions, &sequences, &offsets, &lengths, &table})
      array->upload(array->tensor.shape[0]);
    return token;
  }

  /// Only enqueues. With at most kMaxBatch `tokens`, it is the same work for any batch.
  void enqueue(int tokens, void *stream) const {
    const int rows = std::max(tokens, kMaxBatch);
    const kiln_tensor queries = q.first(rows), keys = k.first(rows), values = v.first(rows);
    const kiln_tensor results = out.first(rows), places = positions.first(rows);
    const kiln_tensor owners = sequences.first(rows);
    const kiln_launch_options launch{
        .stream = stream, .workspace = workspace.data(), .workspace_bytes = workspace.size()};
    append.run({.k = &keys,
                .v = &values,
                .k_cache = &kCache.tensor,
                .v_cache = &vCache.tensor,
                .positions = &places,
                .batch_indices = &owners,
                .block_table = &table.tensor},
               launch);
    plan(rows, queries, results).run(arguments(queries, results), launch);
  }

  /// Waits, and gives the output, as (token, head, column).
  const std::vector<Bf16> &read() {
    out.memory.copyTo(out.host.data());
    kiln::check(kiln_device_check(device));
    return out.host;
  }

private:
  static constexpr kiln_plan_options kAttention{
      .dtype = KILN_DTYPE_BF16, .head_dim = kHeadDim, .causal = true};

  kiln_plan_arguments arguments(const kiln_tensor &queries, const kiln_tensor &results) const {
    return {.q = &queries,
            .k = &kCache.tensor,
            .v = &vCache.tensor,
            .out = &results,
            .cu_seqlens_q = &offsets.tensor,
            .seqused_k = &lengths.tensor,
            .block_table = &table.tensor};
  }

  /// No sequence has more than `longest` queries, which the tensors' shapes cannot say.
  kiln::Plan plan(int longest, const kiln_tensor &queries, const kiln_tensor &results) const {
    kiln_plan_options options = kAttention;
    options.max_seqlen_q = longest;
    return {options, arguments(queries, results)};
  }

  /// Enough for the largest batch, whichever plan it gets.
  size_t workspaceBytes() const {
    size_t most = 0;
    for (int longest = 1; longest <= kMaxTokens; ++longest) {
      const kiln::Plan each = plan(longest, q.tensor, out.tensor);
      most = std::max(most, each.workspaceBytes(kMaxBatch, kMaxTokens, kHeads));
    }
    return most;
  }

  void project(int token, int sequence, int request, int position) {
    positions.host[token] = position;
    sequences.host[token] = sequence;
    for (const auto &[part, array] :
         {std::pair(Part::Query, &q), std::pair(Part::Key, &k), std::pair(Part::Value, &v)}) {
      const int64_t width = array->tensor.strides[0];
      for (int index = 0; index < width; ++index)
        array->host[token * width + index] =
            element(part, request, position, index / kHeadDim, index % kHeadDim);
    }
  }

  kiln_device device;
  kiln::AppendPlan append{
      {.device = device, .dtype = KILN_DTYPE_BF16, .cache_layout = KILN_LAYOUT_BLOCK_TABLE}};

  Array<Bf16> q{device, KILN_DTYPE_BF16, {kMaxTokens, kHeads, kHeadDim}};
  Array<Bf16> out{device, KILN_DTYPE_BF16, {kMaxTokens, kHeads, kHeadDim}};
  Array<Bf16> k{device, KILN_DTYPE_BF16, {kMaxTokens, kKvHeads, kHeadDim}};
  Array<Bf16> v{device, KILN_DTYPE_BF16, {kMaxTokens, kKvHeads, kHeadDim}};
  Array<Bf16> kCache{device, KILN_DTYPE_BF16, {kPoolPages, kPageSize, kKvHeads, kHeadDim}};
  Array<Bf16> vCache{device, KILN_DTYPE_BF16, {kPoolPages, kPageSize, kKvHeads, kHeadDim}};
  Array<int32_t> positions{device, KILN_DTYPE_I32, {kMaxTokens}};
  Array<int32_t> sequences{device, KILN_DTYPE_I32, {kMaxTokens}};
  Array<int32_t> offsets{device, KILN_DTYPE_I32, {kMaxBatch + 1}};
  Array<int32_t> lengths{device, KILN_DTYPE_I32, {kMaxBatch}};
  Array<int32_t> table{device, KILN_DTYPE_I32, {kMaxBatch, kMaxPages}};
  kiln::Buffer workspace{device, workspaceBytes()};
};

} // namespace serve
