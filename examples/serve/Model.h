// A stand-in for a model: one layer, whose queries, keys and values are hashes of their place.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

namespace serve {

constexpr int kHeads = 4, kKvHeads = 1, kHeadDim = 64;

using Bf16 = uint16_t;

inline float widen(Bf16 value) { return std::bit_cast<float>(uint32_t{value} << 16); }

enum class Part : uint8_t { Query, Key, Value };

/// Eighths from -2 to 2, which bf16 holds exactly.
inline Bf16 element(Part part, int request, int position, int head, int column) {
  uint64_t hash = static_cast<uint64_t>(part);
  for (const int each : {request, position, head, column}) {
    hash = (hash + static_cast<uint64_t>(each) + 1) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 29;
  }
  return static_cast<Bf16>(std::bit_cast<uint32_t>(static_cast<float>(hash % 33) / 8 - 2) >> 16);
}

/// One head's causal attention, the plain way.
inline std::vector<double> expected(int request, int position, int head) {
  const int kvHead = head / (kHeads / kKvHeads);
  std::vector<double> out(kHeadDim);
  double total = 0;
  for (int key = 0; key <= position; ++key) {
    double score = 0;
    for (int column = 0; column < kHeadDim; ++column)
      score += widen(element(Part::Query, request, position, head, column)) *
               widen(element(Part::Key, request, key, kvHead, column));
    const double weight = std::exp(score / std::sqrt(kHeadDim));
    total += weight;
    for (int column = 0; column < kHeadDim; ++column)
      out[column] += weight * widen(element(Part::Value, request, key, kvHead, column));
  }
  for (double &sum : out)
    sum /= total;
  return out;
}

} // namespace serve
