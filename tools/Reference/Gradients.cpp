#include "tools/Reference/Gradients.h"

#include <cmath>

#include "tools/Reference/Forward.h"

namespace kiln::tool {

void GradientRow::add(double weight, std::span<const double> row) {
  for (size_t index = 0; index < row.size(); ++index)
    numbers[index] += weight * row[index];
  squares += weight * weight * dot(row, row);
}

GradientReference::GradientReference(const Problem &problem, const Inputs &inputs,
                                     const RandomRows &incoming, int64_t batch, int64_t kvHead,
                                     const std::function<Terms(RowIndex)> &termsOf)
    : p(problem), inputs(inputs), incoming(incoming), batch(batch), kvHead(kvHead),
      group(p.heads / p.kvHeads) {
  for (int64_t token = 0; token < p.sequences[batch].queries; ++token)
    for (int64_t member = 0; member < group; ++member)
      terms.push_back(termsOf({batch, token, kvHead * group + member}));
}

std::pair<double, double> GradientReference::meet(RowIndex query, int64_t key) const {
  const RowIndex row{batch, key, kvHead};
  const auto [lse, delta] = terms[query.token * group + query.head % group];
  const double weight =
      std::exp(p.scale * dot(inputs.q.numbers(query), inputs.k.numbers(row)) - lse);
  return {weight, p.scale * weight * (dot(incoming.numbers(query), inputs.v.numbers(row)) - delta)};
}

GradientRow GradientReference::ofQuery(RowIndex query) const {
  GradientRow gradient{std::vector<double>(p.headDim)};
  const KeyRange keys = p.visibleKeys(batch, query.token);
  for (int64_t key = keys.first; key < keys.end; ++key)
    gradient.add(meet(query, key).second, inputs.k.numbers({batch, key, kvHead}));
  return gradient;
}

std::pair<GradientRow, GradientRow> GradientReference::ofKeyAndValue(int64_t key) const {
  GradientRow ofKey{std::vector<double>(p.headDim)}, ofValue{std::vector<double>(p.valueDim)};
  for (int64_t token = 0; token < p.sequences[batch].queries; ++token) {
    if (const KeyRange keys = p.visibleKeys(batch, token); key < keys.first || key >= keys.end)
      continue;
    for (int64_t member = 0; member < group; ++member) {
      const RowIndex query{batch, token, kvHead * group + member};
      const auto [weight, productGradient] = meet(query, key);
      ofKey.add(productGradient, inputs.q.numbers(query));
      ofValue.add(weight, incoming.numbers(query));
    }
  }
  return {ofKey, ofValue};
}

} // namespace kiln::tool
