#include "tools/Dense/Forward.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

namespace kiln::tool::dense {
namespace {

Problem describe(const CallOptions &options, Shape shape) {
  const auto side = [](int64_t keys) { return keys < 0 ? std::nullopt : std::optional(keys); };
  requireMemory(static_cast<double>(shape.batch * sizeof(Lengths)));
  return {.sequences = std::vector(shape.batch, Lengths{shape.queries, shape.keys}),
          .heads = options.heads,
          .kvHeads = options.kvHeads.value_or(options.heads),
          .headDim = options.headDim,
          .valueDim = options.valueDim.value_or(options.headDim),
          .scale = 1 / std::sqrt(options.headDim),
          .left = side(options.window.first),
          .right = options.causal ? 0 : side(options.window.second)};
}

} // namespace

kiln_device prepareDevice(const CallOptions &options) {
  if (!options.target.empty())
    check(kiln_configure("KILN_TARGET", options.target.c_str()));
  const kiln_device device = chooseDevice(options.device, "--device");
  if (!options.target.empty() && defaultDevice().type != device.type)
    throw UsageError(fmt::format("--target: {} cannot run on {}", options.target, nameOf(device)));
  return device;
}

double roundoffOf(kiln_dtype dtype) {
  if (dtype == KILN_DTYPE_F32)
    return 0x1p-18;
  return dtype == KILN_DTYPE_F16 ? 0x1p-11 : 0x1p-8;
}

Forward::Forward(const CallOptions &options, Shape shape, kiln_device device)
    : shape(shape), problem(describe(options, shape)), dtype(dtypeNamed(options.dtype)),
      arena(device), workspace(device), q(allocate(shape.queries, problem.heads, problem.headDim)),
      k(allocate(shape.keys, problem.kvHeads, problem.headDim)),
      v(allocate(shape.keys, problem.kvHeads, problem.valueDim)),
      out(allocate(shape.queries, problem.heads, problem.valueDim)),
      lse(arena.allocate(KILN_DTYPE_F32, {shape.batch, problem.heads, shape.queries})),
      // Here, so that the library refuses bad sizes before anything is drawn in them.
      execution(std::in_place, StatedOptions(problem), arguments(), workspace),
      inputs{draw(problem.headDim, 1), draw(problem.headDim, 2), draw(problem.valueDim, 3)} {
  fill(q, inputs.q);
  fill(k, inputs.k);
  fill(v, inputs.v);
}

kiln_plan_arguments Forward::arguments() const {
  return {.q = &q.tensor, .k = &k.tensor, .v = &v.tensor, .out = &out.tensor, .lse = &lse.tensor};
}

RandomRows Forward::draw(int64_t width, uint32_t seed) const {
  std::normal_distribution<double> normal;
  return {dtype, width, seed, [&](std::mt19937 &random) { return roundTo(dtype, normal(random)); }};
}

Twin Forward::allocate(int64_t tokens, int64_t heads, int64_t width) {
  return arena.allocate(dtype, {shape.batch, tokens, heads, width});
}

void Forward::fill(const Twin &twin, const RandomRows &rows) const {
  const int64_t tokens = twin.tensor.shape[1], heads = twin.tensor.shape[2];
  for (int64_t batch = 0; batch < shape.batch; ++batch)
    for (int64_t token = 0; token < tokens; ++token)
      for (int64_t head = 0; head < heads; ++head)
        std::ranges::copy(rows.bytes({batch, token, head}), twin.at({batch, token, head}));
  arena.upload(twin);
}

void Forward::consultReference() {
  double plainError = 0, largest = 0;
  for (const RowIndex &row : sampleRows(problem)) {
    const Answer &exact = answers.emplace_back(row, attend(problem, inputs, row)).second;
    const Answer plain = attend(problem, inputs, row, dtype);
    for (int64_t d = 0; d < problem.valueDim; ++d) {
      plainError = std::max(plainError, distance(plain.out[d], exact.out[d]));
      largest = std::max(largest, std::abs(exact.out[d]));
    }
  }
  outBound = 2 * plainError + roundoffOf(dtype) * largest;
}

Accuracy Forward::check() {
  workspace.clear();
  execution.emplace(StatedOptions(problem), arguments(), workspace);
  arena.poison(out);
  arena.poison(lse);
  run(1);
  arena.download(out, "out");
  arena.download(lse, "lse");

  if (answers.empty())
    consultReference();
  Accuracy accuracy{.rows = std::ssize(answers), .outBound = outBound};
  for (const auto &[row, exact] : answers) {
    for (int64_t d = 0; d < problem.valueDim; ++d) {
      const double ours = out.number({row.batch, row.token, row.head, d});
      accuracy.out = std::max(accuracy.out, distance(ours, exact.out[d]));
    }
    const double ours = lse.number({row.batch, row.head, row.token});
    accuracy.lse = std::max(accuracy.lse, distance(ours, exact.logSumExp()));
  }
  if (countNonFinite(out.bytes(), dtype) != 0)
    accuracy.out = INFINITY;
  return accuracy;
}

} // namespace kiln::tool::dense
