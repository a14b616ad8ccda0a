// An attention problem and its inputs, apart from any layout in memory.
#pragma once

#include <functional>
#include <optional>
#include <random>
#include <vector>

#include "tools/Support/Elements.h"

namespace kiln::tool {

/// Names a row of q, k, v or the output.
struct RowIndex {
  int64_t batch;
  int64_t token;
  int64_t head;
};

struct Lengths {
  int64_t queries;
  int64_t keys;
};

struct KeyRange {
  int64_t first;
  int64_t end;

  int64_t size() const { return end - first; }
};

struct Problem {
  std::vector<Lengths> sequences;
  int64_t heads;
  int64_t kvHeads;
  int64_t headDim;
  int64_t valueDim;
  double scale;

  /// How many keys before and after its own position a query sees. The last query's position is
  /// that of the last key.
  std::optional<int64_t> left, right;
  int64_t chunk = 0;         ///< If not zero, a query sees only the keys of its own chunk.
  double softcap = 0;        ///< Zero for none.
  std::vector<float> slopes; ///< ALiBi's, one for each head, or none.
  std::vector<float> sinks;  ///< One for each head, or none.

  int64_t batch() const { return std::ssize(sequences); }
  int64_t position(int64_t batch, int64_t query) const;
  KeyRange visibleKeys(int64_t batch, int64_t query) const;

  /// A multiply and an add in each of two products, for every pair of a query and a key it sees.
  double flops() const;
};

/// A random tensor of any size, each of whose rows is a stretch of one small pool of numbers.
///
/// Storing it is then as fast as copying, and the reference reads it without knowing its layout.
class RandomRows {
public:
  using Distribution = std::function<double(std::mt19937 &)>;

  RandomRows(kiln_dtype dtype, int64_t width, uint32_t seed, const Distribution &draw,
             float descale = 1);

  /// The numbers are exactly those that the bytes hold, times the descale.
  std::span<const double> numbers(RowIndex row) const;
  std::span<const std::byte> bytes(RowIndex row) const;

private:
  size_t start(RowIndex row) const;

  size_t width, elementBytes;
  uint32_t seed;
  std::vector<double> pool;
  std::vector<std::byte> encodedPool;
};

struct Inputs {
  RandomRows q, k, v;
};

} // namespace kiln::tool
