#include "tools/Harness/Problem.h"

#include <algorithm>

namespace kiln::tool {

constexpr int kPoolBits = 15;

int64_t Problem::position(int64_t batch, int64_t query) const {
  return query + sequences[batch].keys - sequences[batch].queries;
}

KeyRange Problem::visibleKeys(int64_t batch, int64_t query) const {
  const int64_t own = position(batch, query);
  int64_t first = 0;
  int64_t end = sequences[batch].keys;
  if (left)
    first = std::max(first, own - *left);
  if (right)
    end = std::min(end, own + *right + 1);
  if (chunk != 0) {
    const int64_t chunkStart = own < 0 ? -chunk : own / chunk * chunk;
    first = std::max(first, chunkStart);
    end = std::min(end, chunkStart + chunk);
  }
  return {first, std::max(first, end)};
}

double Problem::flops() const {
  int64_t pairs = 0;
  for (int64_t index = 0; index < batch(); ++index)
    for (int64_t query = 0; query < sequences[index].queries; ++query)
      pairs += visibleKeys(index, query).size();
  return 2 * static_cast<double>(pairs) * static_cast<double>(heads * (headDim + valueDim));
}

RandomRows::RandomRows(kiln_dtype dtype, int64_t width, uint32_t seed, const Distribution &draw,
                       float descale)
    : width(width), elementBytes(bytesOf(dtype)), seed(seed), pool((1 << kPoolBits) + width),
      encodedPool(pool.size() * elementBytes) {
  std::mt19937 random(seed);
  for (size_t index = 0; index < pool.size(); ++index) {
    std::byte *element = &encodedPool[index * elementBytes];
    encode(draw(random) / descale, dtype, element);
    pool[index] = decode(element, dtype) * descale;
  }
}

std::span<const double> RandomRows::numbers(RowIndex row) const {
  return std::span(pool).subspan(start(row), width);
}

std::span<const std::byte> RandomRows::bytes(RowIndex row) const {
  return std::span(encodedPool).subspan(start(row) * elementBytes, width * elementBytes);
}

size_t RandomRows::start(RowIndex row) const {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  uint64_t hash = seed;
  for (const int64_t part : {row.batch, row.head, row.token}) {
    hash = (hash + part + 1) * kGoldenRatio;
    hash ^= hash >> 32;
  }
  return hash * kGoldenRatio >> (64 - kPoolBits);
}

} // namespace kiln::tool
