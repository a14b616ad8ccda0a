#include "runtime/Attention/Run/Limits.h"

#include <algorithm>

#include "runtime/Support/Error.h"

namespace kiln::attention {

void checkLengths(const Shape &shape) {
  const int64_t group =
      std::max<int64_t>(shape.heads.extent / std::max<int64_t>(shape.kvHeads.extent, 1), 1);
  if (shape.queries.extent > kCountLimit / group)
    refuse("q: {} queries are too many; the limit is {} for heads in groups of {}",
           shape.queries.extent, kCountLimit / group, group);
  if (shape.keys.extent > kCountLimit)
    refuse("k: {} keys are too many; the limit is {}", shape.keys.extent, kCountLimit);
}

void checkPositions(const Shape &shape, int64_t queryOffset, int64_t keyOffset) {
  constexpr int64_t kFurthest = int64_t{1} << 29;
  const int64_t queries = shape.queries.extent, keys = shape.scoreKeys.extent;
  const int64_t room = kFurthest - std::max(queries, keys);
  if (room < 0)
    refuse("{}: with a window, chunks or offsets, a sequence may have 2^29 tokens, not {}",
           queries > keys ? "q" : "k", kFurthest - room);
  for (const auto &[name, offset] :
       {std::pair("query_offset", queryOffset), std::pair("key_offset", keyOffset)})
    if (offset < -room || offset > room)
      refuse("{}: positions must stay within 2^29 of zero, so at these lengths expected {} to {}, "
             "got {}",
             name, -room, room, offset);
}

int64_t checkTickets(const Tensor &tensor, const Deal &deal) {
  const int64_t rows = tensor.shape[kToken] * deal.fold;
  const int64_t slots = deal.layout == KILN_LAYOUT_PACKED ? rows / deal.block + deal.batch + 2
                                                          : deal.batch * divideUp(rows, deal.block);
  const int64_t heads = tensor.shape[kHead] / deal.fold * deal.parts;
  if (heads > 0 && slots > kCountLimit / heads)
    refuse("{}: batch * heads * blocks of {} tokens must not pass {}; split the batch", tensor.name,
           deal.block, kCountLimit);
  return slots * heads;
}

void checkRows(const Tensor &tensor, int64_t each) {
  const int64_t inToken = tensor.shape[kHead] * each;
  if (inToken > 0 && tensor.shape[kSlab] * tensor.shape[kToken] > kCountLimit / inToken)
    refuse("{}: it may have {} tokens of this size; split the batch", tensor.name,
           kCountLimit / inToken);
}

} // namespace kiln::attention
