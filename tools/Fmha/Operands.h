// A case's tensors, laid out as fmha_v2 takes them.
#pragma once

#include "tools/Fmha/Case.h"

namespace kiln::tool::fmha {

/// Whatever memory the inputs leave unused holds poison, and so do the outputs.
class Operands {
public:
  Operands(const Case &command, const Problem &problem, const Inputs &inputs, Arena &arena);
  Operands(const Operands &) = delete;
  Operands &operator=(const Operands &) = delete;

  /// A query's index among the packed tokens.
  int64_t packedToken(RowIndex query) const { return queryOffsets[query.batch] + query.token; }

  kiln_plan_arguments arguments{};
  Twin out; ///< (T, H, Dv)
  float outScale;
  std::optional<Twin> statistics; ///< (T, H, 2): each row's maximum and sum.

private:
  void layOutUnpaged(Layout layout);
  void layOutPaged(int64_t pageSize, bool isLatent);
  void layOutCausalBits(int64_t mostKeys);
  const kiln_tensor *sageDescales(int64_t heads, int64_t tokens, int32_t block);
  Twin packedQueries();
  void fill(const Twin &packed, const RandomRows &rows, const std::vector<int32_t> &offsets) const;

  /// Gives its description an address that lasts.
  const kiln_tensor *keep(const Twin &twin) { return &kept.emplace_back(twin.tensor); }
  const kiln_tensor *keep(const std::vector<int32_t> &values);
  const kiln_tensor *keep(const std::vector<float> &values);

  const Problem &p;
  const Inputs &inputs;
  Arena &arena;
  kiln_dtype dtype;
  std::vector<int32_t> queryOffsets{0}, keyOffsets{0};
  std::deque<kiln_tensor> kept;
};

} // namespace kiln::tool::fmha
