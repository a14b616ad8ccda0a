#include "tools/Dense/Backward.h"

#include <cmath>

namespace kiln::tool::dense {

/// Where a query sees one key, its gradient is zero only by cancelling terms of about unit size.
constexpr double kCancellation = 0x1p-16;

/// On the norm of a row's error: one rounding of the row, and one of each term. Those add up at
/// random, so their norm strays further from its mean in a narrow row.
static double boundOf(const GradientRow &exact, kiln_dtype dtype) {
  const double rootWidth = std::sqrt(static_cast<double>(exact.numbers.size()));
  const double ofTerms = std::sqrt(exact.squares) * (1 + 2 / rootWidth);
  return roundoffOf(dtype) * (std::sqrt(dot(exact.numbers, exact.numbers)) + ofTerms) +
         kCancellation * rootWidth;
}

Backward::Backward(Forward &forward)
    : forward(forward), p(forward.problem), incoming(forward.draw(p.valueDim, 4)),
      outGradient(forward.allocate(forward.shape.queries, p.heads, p.valueDim)),
      qGradient(forward.allocate(forward.shape.queries, p.heads, p.headDim)),
      kGradient(forward.allocate(forward.shape.keys, p.kvHeads, p.headDim)),
      vGradient(forward.allocate(forward.shape.keys, p.kvHeads, p.valueDim)) {
  forward.fill(outGradient, incoming);
  if (p.batch() > 0 && p.heads > 0)
    sample(0, 0);
  if (p.batch() * p.kvHeads > 1 && p.heads > 0)
    sample(p.batch() - 1, p.kvHeads - 1);
}

kiln_backward_arguments Backward::arguments() const {
  return {.out_gradient = &outGradient.tensor,
          .q_gradient = &qGradient.tensor,
          .k_gradient = &kGradient.tensor,
          .v_gradient = &vGradient.tensor};
}

void Backward::sample(int64_t batch, int64_t kvHead) {
  const GradientReference reference(p, forward.inputs, incoming, batch, kvHead, [&](RowIndex row) {
    double delta = 0;
    for (int64_t d = 0; const double each : incoming.numbers(row))
      delta += each * forward.out.number({batch, row.token, row.head, d++});
    return GradientReference::Terms{forward.lse.number({batch, row.head, row.token}), delta};
  });

  std::mt19937 random; // NOLINT(bugprone-random-generator-seed): runs are to be repeatable.
  const int64_t group = p.heads / p.kvHeads;
  for (const int64_t token : sampleTokens(forward.shape.queries, random)) {
    const RowIndex row{batch, token, kvHead * group + std::ssize(samples) % group};
    samples.push_back({&qGradient, row, reference.ofQuery(row)});
  }
  for (const int64_t token : sampleTokens(forward.shape.keys, random)) {
    const auto [ofKey, ofValue] = reference.ofKeyAndValue(token);
    samples.push_back({&kGradient, {batch, token, kvHead}, ofKey});
    samples.push_back({&vGradient, {batch, token, kvHead}, ofValue});
  }
}

double Backward::check() {
  const Arena &arena = forward.arena;
  plan.emplace(StatedOptions(p), kiln_backward_options{}, forward.arguments(), arguments());
  workspace.emplace(arena.device, plan->workspaceBytes(forward.arguments(), arguments()));
  const auto gradients = {&qGradient, &kGradient, &vGradient};
  for (const Twin *gradient : gradients)
    arena.poison(*gradient);
  run(1);
  for (const Twin *gradient : gradients) {
    arena.download(*gradient, "a gradient");
    if (countNonFinite(gradient->bytes(), forward.dtype) != 0)
      return INFINITY;
  }

  double worst = 0;
  for (const auto &[gradient, row, exact] : samples) {
    std::vector errors = exact.numbers;
    for (int64_t d = 0; double &error : errors)
      error -= gradient->number({row.batch, row.token, row.head, d++});
    worst = std::max(worst, std::sqrt(dot(errors, errors)) / boundOf(exact, forward.dtype));
  }
  return worst;
}

double Backward::run(int runs) const {
  return timeRuns(forward.arena.device, runs, [&] {
    plan->run(forward.arguments(), arguments(),
              {.workspace = workspace->data(), .workspace_bytes = workspace->size()});
  });
}

} // namespace kiln::tool::dense
