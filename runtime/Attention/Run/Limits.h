// The kernels count tokens, positions and tickets in 32 bits. These refuse what would overflow.
#pragma once

#include "runtime/Attention/Run/Problem.h"

namespace kiln::attention {

/// Counts run a little past their end: tokens by a block, tickets by a few for each multiprocessor.
constexpr int64_t kCountLimit = (int64_t{1} << 31) - (1 << 16);

constexpr int64_t divideUp(int64_t count, int64_t size) { return (count + size - 1) / size; }

void checkLengths(const Shape &shape);
void checkPositions(const Shape &shape, int64_t queryOffset, int64_t keyOffset);

/// How a kernel cuts a (slab, token, head, width) tensor into tickets, as in work.tile.
struct Deal {
  kiln_layout layout;
  int64_t batch;
  int64_t block;     ///< Rows in each.
  int64_t fold = 1;  ///< Heads that share one.
  int64_t parts = 1; ///< Tickets for each.
};

/// Gives their count.
int64_t checkTickets(const Tensor &tensor, const Deal &deal);

/// For a kernel that numbers all the rows of such a tensor, and makes `each` of every head.
void checkRows(const Tensor &tensor, int64_t each);

} // namespace kiln::attention
