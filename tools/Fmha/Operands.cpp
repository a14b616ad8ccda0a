#include "tools/Fmha/Operands.h"

#include <algorithm>
#include <numeric>

namespace kiln::tool::fmha {
namespace {

constexpr int64_t kSparePages = 3;

int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// Of memory in which each token has a row, the heads that start at `column` of each row.
Twin headsAt(const Twin &rows, int64_t column, int64_t heads, int64_t width) {
  const int64_t *shape = rows.tensor.shape;
  return rows.view(column, {shape[0], heads, width}, {shape[1], width, 1});
}

Twin columnsOf(const Twin &whole, int64_t first, int64_t end) {
  const Twin start = whole.view(first, {}, {});
  Twin part{whole.tensor, start.host};
  part.tensor.data = start.tensor.data;
  part.tensor.shape[part.tensor.rank - 1] = end - first;
  return part;
}

} // namespace

Operands::Operands(const Case &command, const Problem &problem, const Inputs &inputs, Arena &arena)
    : outScale(command.outScale()), p(problem), inputs(inputs), arena(arena),
      dtype(command.storedDtype()) {
  for (const auto [queries, keys] : p.sequences) {
    queryOffsets.push_back(static_cast<int32_t>(queryOffsets.back() + queries));
    keyOffsets.push_back(static_cast<int32_t>(keyOffsets.back() + keys));
  }
  const int64_t tokens = queryOffsets.back();

  out = arena.allocate(command.outputDtype.value_or(command.dtype), {tokens, p.heads, p.valueDim});
  arguments.out = keep(out);
  if (command.layout == Layout::Paged)
    layOutPaged(command.pageSize, command.isGenerationMla());
  else
    layOutUnpaged(command.layout);
  arguments.cu_seqlens_q = keep(queryOffsets);

  if (command.mask == Mask::Custom)
    layOutCausalBits(command.longest);
  if (!p.slopes.empty())
    arguments.alibi_slopes = keep(p.slopes);
  if (!p.sinks.empty())
    arguments.sinks = keep(p.sinks);
  if (outScale != 1)
    arguments.out_scale = keep(std::vector{outScale});
  if (command.isSage()) {
    arguments.q_descale = sageDescales(p.heads, command.longest, command.sageBlocks.q);
    arguments.k_descale = sageDescales(p.kvHeads, command.longest, command.sageBlocks.k);
    arguments.v_descale = sageDescales(p.kvHeads, command.longest, command.sageBlocks.v);
  }
  if (command.savesSoftmax) {
    statistics = arena.allocate(KILN_DTYPE_F32, {tokens, p.heads, 2});
    arguments.highest = keep(statistics->view(0, {p.heads, tokens}, {2, 2 * p.heads}));
    arguments.total = keep(statistics->view(1, {p.heads, tokens}, {2, 2 * p.heads}));
  }
}

void Operands::layOutUnpaged(Layout layout) {
  const int64_t qRow = p.heads * p.headDim;
  const int64_t kRow = p.kvHeads * p.headDim;
  const int64_t vRow = p.kvHeads * p.valueDim;
  const auto rowsOf = [&](int64_t row) { return arena.allocate(dtype, {keyOffsets.back(), row}); };

  Twin k, v;
  if (layout == Layout::PackedQkv) {
    const Twin qkv = rowsOf(qRow + kRow + vRow);
    const Twin q = headsAt(qkv, 0, p.heads, p.headDim);
    fill(q, inputs.q, queryOffsets);
    arguments.q = keep(q);
    k = headsAt(qkv, qRow, p.kvHeads, p.headDim);
    v = headsAt(qkv, qRow + kRow, p.kvHeads, p.valueDim);
  } else if (layout == Layout::ContiguousKv) {
    arguments.q = keep(packedQueries());
    const Twin kv = rowsOf(kRow + vRow);
    k = headsAt(kv, 0, p.kvHeads, p.headDim);
    v = headsAt(kv, kRow, p.kvHeads, p.valueDim);
  } else {
    arguments.q = keep(packedQueries());
    k = headsAt(rowsOf(kRow), 0, p.kvHeads, p.headDim);
    v = headsAt(rowsOf(vRow), 0, p.kvHeads, p.valueDim);
  }
  fill(k, inputs.k, keyOffsets);
  fill(v, inputs.v, keyOffsets);
  arguments.k = keep(k);
  arguments.v = keep(v);
  arguments.cu_seqlens_k = keep(keyOffsets);
}

// As in fmha.exe, K's and V's blocks share a pool, in which each V block lies at one fixed distance
// from its K block. So one table serves both.
void Operands::layOutPaged(int64_t pageSize, bool isLatent) {
  const Twin q = packedQueries();

  std::vector<int32_t> lengths;
  int64_t pageCount = kSparePages;
  for (const Lengths &sequence : p.sequences) {
    lengths.push_back(static_cast<int32_t>(sequence.keys));
    pageCount += ceilDiv(sequence.keys, pageSize);
  }
  const int64_t page = p.kvHeads * pageSize * (p.headDim + (isLatent ? 0 : p.valueDim));
  const Twin pool = arena.allocate(dtype, {pageCount, page});
  const auto blocksAt = [&](int64_t offset, int64_t width) {
    return pool.view(offset, {pageCount, pageSize, p.kvHeads, width},
                     {page, width, pageSize * width, 1});
  };
  const Twin k = blocksAt(0, p.headDim);
  const Twin v = isLatent ? columnsOf(k, 0, p.valueDim)
                          : blocksAt(p.kvHeads * pageSize * p.headDim, p.valueDim);

  std::vector<int32_t> free(pageCount);
  std::iota(free.begin(), free.end(), 0);
  std::ranges::shuffle(free, std::mt19937()); // NOLINT(bugprone-random-generator-seed)

  // The entries that no key needs name a page that stays free.
  const int64_t columns = std::max<int64_t>(ceilDiv(std::ranges::max(lengths), pageSize), 1);
  std::vector<int32_t> table(p.batch() * columns, free.front());
  for (int64_t batch = 0; batch < p.batch(); ++batch) {
    for (int64_t first = 0; first < lengths[batch]; first += pageSize) {
      const int32_t id = table[batch * columns + first / pageSize] = free.back();
      free.pop_back();
      for (int64_t head = 0; head < p.kvHeads; ++head) {
        for (int64_t slot = 0; slot < std::min(pageSize, lengths[batch] - first); ++slot) {
          std::ranges::copy(inputs.k.bytes({batch, first + slot, head}), k.at({id, slot, head}));
          std::ranges::copy(inputs.v.bytes({batch, first + slot, head}), v.at({id, slot, head}));
        }
      }
    }
  }
  const int64_t shared = isLatent ? p.valueDim : 0;
  arguments.q = keep(columnsOf(q, shared, p.headDim));
  arguments.qv = isLatent ? keep(columnsOf(q, 0, shared)) : nullptr;
  arguments.k = keep(columnsOf(k, shared, p.headDim));
  arguments.v = keep(v);
  arguments.block_table = keep(arena.hold(table, KILN_DTYPE_I32, {p.batch(), columns}));
  arguments.seqused_k = keep(lengths);
}

// Poison shows a key, so the bits past the end of a sequence invite a kernel to read too far.
void Operands::layOutCausalBits(int64_t mostKeys) {
  const Twin bits = arena.allocate(KILN_DTYPE_I8, {queryOffsets.back(), ceilDiv(mostKeys, 8)});
  for (int64_t batch = 0; batch < p.batch(); ++batch) {
    const auto [queries, keys] = p.sequences[batch];
    for (int64_t query = 0; query < queries; ++query) {
      std::byte *row = bits.at({packedToken({batch, query})});
      for (int64_t key = std::max<int64_t>(p.position(batch, query) + 1, 0); key < keys; ++key)
        row[key / 8] &= ~(std::byte{1} << key % 8);
    }
  }
  arguments.mask_bits = keep(bits);
}

const kiln_tensor *Operands::sageDescales(int64_t heads, int64_t tokens, int32_t block) {
  if (block == 0)
    return keep(std::vector{Case::kSageDescale});
  const int64_t blocks = ceilDiv(tokens, block);
  return keep(arena.hold(std::vector(p.batch() * heads * blocks, Case::kSageDescale),
                         KILN_DTYPE_F32, {p.batch(), heads, blocks}));
}

Twin Operands::packedQueries() {
  const Twin q = arena.allocate(dtype, {queryOffsets.back(), p.heads, p.headDim});
  fill(q, inputs.q, queryOffsets);
  return q;
}

void Operands::fill(const Twin &packed, const RandomRows &rows,
                    const std::vector<int32_t> &offsets) const {
  for (int64_t batch = 0; batch < p.batch(); ++batch)
    for (int64_t token = offsets[batch]; token < offsets[batch + 1]; ++token)
      for (int64_t head = 0; head < packed.tensor.shape[1]; ++head)
        std::ranges::copy(rows.bytes({batch, token - offsets[batch], head}),
                          packed.at({token, head}));
}

const kiln_tensor *Operands::keep(const std::vector<int32_t> &values) {
  return keep(arena.hold(values, KILN_DTYPE_I32, {std::ssize(values)}));
}

const kiln_tensor *Operands::keep(const std::vector<float> &values) {
  return keep(arena.hold(values, KILN_DTYPE_F32, {std::ssize(values)}));
}

} // namespace kiln::tool::fmha
