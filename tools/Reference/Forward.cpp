#include "tools/Reference/Forward.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace kiln::tool {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The operations that a sample aims at, which take a core some tens of milliseconds.
constexpr double kSampleFlops = 0x1p27;
constexpr int64_t kSmallestBlock = 64;
constexpr int64_t kMostBlocks = 16;
constexpr int kRandomTokens = 8;

} // namespace

double dot(std::span<const double> a, std::span<const double> b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

std::set<int64_t> sampleTokens(int64_t count, std::mt19937 &random) {
  int64_t block = kSmallestBlock;
  while (count > block * kMostBlocks)
    block *= 2;

  std::set<int64_t> tokens;
  for (int64_t edge = 0; edge < count; edge += block)
    tokens.insert({edge - 1, edge, count - edge - 1, count - edge});
  std::erase_if(tokens, [&](int64_t token) { return token < 0 || token >= count; });
  for (int draw = 0; draw < kRandomTokens && count > 0; ++draw)
    tokens.insert(std::uniform_int_distribution<int64_t>(0, count - 1)(random));
  return tokens;
}

double Answer::logSumExp() const { return highest + std::log(total); }

Answer attend(const Problem &p, const Inputs &inputs, RowIndex query,
              std::optional<kiln_dtype> stored) {
  const auto store = [&](double value) { return stored ? roundTo(*stored, value) : value; };
  const KeyRange keys = p.visibleKeys(query.batch, query.token);
  const int64_t position = p.position(query.batch, query.token);
  const int64_t kvHead = query.head / (p.heads / p.kvHeads);

  std::vector<double> scores;
  for (int64_t key = keys.first; key < keys.end; ++key) {
    double score =
        p.scale * dot(inputs.q.numbers(query), inputs.k.numbers({query.batch, key, kvHead}));
    if (p.softcap != 0)
      score = p.softcap * std::tanh(score / p.softcap);
    if (!p.slopes.empty())
      score -= p.slopes[query.head] * static_cast<double>(std::abs(position - key));
    scores.push_back(store(score));
  }
  if (!p.sinks.empty())
    scores.push_back(p.sinks[query.head]);

  Answer answer{.out = std::vector<double>(p.valueDim),
                .highest = scores.empty() ? -kInfinity : std::ranges::max(scores)};
  std::vector<double> weights = std::move(scores);
  for (double &weight : weights) {
    weight = std::exp(weight - answer.highest);
    answer.total += weight;
  }

  double squares = 0;
  for (int64_t key = keys.first; key < keys.end; ++key) {
    const double weight = store(weights[key - keys.first] / answer.total);
    const auto value = inputs.v.numbers({query.batch, key, kvHead});
    for (int64_t d = 0; d < p.valueDim; ++d)
      answer.out[d] += weight * value[d];
    squares += weight * weight * dot(value, value);
  }
  std::ranges::transform(answer.out, answer.out.begin(), store);
  answer.typicalNorm = std::sqrt(squares);
  return answer;
}

std::vector<RowIndex> sampleRows(const Problem &p) {
  std::vector<RowIndex> rows;
  if (p.flops() <= kSampleFlops) {
    for (int64_t batch = 0; batch < p.batch(); ++batch)
      for (int64_t query = 0; query < p.sequences[batch].queries; ++query)
        for (int64_t head = 0; head < p.heads; ++head)
          rows.push_back({batch, query, head});
    return rows;
  }

  std::mt19937 random; // NOLINT(bugprone-random-generator-seed): runs are to be repeatable.
  double flops = 0;
  for (int64_t batch = 0; batch < p.batch(); ++batch) {
    for (const int64_t query : sampleTokens(p.sequences[batch].queries, random)) {
      rows.push_back({batch, query, std::ssize(rows) % p.heads});
      flops +=
          static_cast<double>(2 * p.visibleKeys(batch, query).size() * (p.headDim + p.valueDim));
    }
  }

  // What is left to spend goes to further heads of the same queries.
  const size_t queries = rows.size();
  for (int64_t turn = 1; turn < p.heads && static_cast<double>(turn) * flops < kSampleFlops; ++turn)
    for (size_t index = 0; index < queries; ++index)
      rows.push_back({rows[index].batch, rows[index].token, (rows[index].head + turn) % p.heads});
  return rows;
}

double distance(double a, double b) {
  if (a == b)
    return 0;
  return std::isnan(a - b) ? kInfinity : std::abs(a - b);
}

} // namespace kiln::tool
