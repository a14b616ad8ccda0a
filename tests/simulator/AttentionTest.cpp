// Dense forward attention under its shipped schedules, against its definition in float64.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include <fmt/core.h>

#include "tests/simulator/Harness.h"

namespace kiln::simulator {
namespace {

struct Variant {
  kiln_dtype dtype;
  int headDim;
  bool causal;
  float scale = 0.125;
};

struct Shape {
  int batch, queries, keys, heads, kvHeads;
};

struct Problem {
  Problem(const Variant &variant, const Shape &shape)
      : variant(variant), shape(shape), q(inputs(shape.queries, shape.heads)),
        k(inputs(shape.keys, shape.kvHeads)), v(inputs(shape.keys, shape.kvHeads)) {}

  Array inputs(int length, int heads) const {
    return Array::random({shape.batch, length, heads, variant.headDim}, 64, 1.0 / 32);
  }

  Variant variant;
  Shape shape;
  Array q, k, v;
};

struct Reference {
  explicit Reference(const Problem &p)
      : out({p.shape.batch, p.shape.queries, p.shape.heads, p.variant.headDim}), outTolerance(out),
        lse({p.shape.batch, p.shape.heads, p.shape.queries}, -INFINITY), lseTolerance(lse) {
    std::ranges::fill(lseTolerance.values, 0);
    for (int batch = 0; batch < p.shape.batch; ++batch)
      for (int head = 0; head < p.shape.heads; ++head)
        for (int query = 0; query < p.shape.queries; ++query)
          attend(p, batch, head, query);
  }

  void attend(const Problem &p, int batch, int head, int query) {
    const int kvHead = head / (p.shape.heads / p.shape.kvHeads), width = p.variant.headDim;
    const int visible = p.shape.keys - (p.variant.causal ? p.shape.queries - 1 - query : 0);
    if (visible <= 0)
      return;
    const auto row = [&](const Array &array, int length, int at, int heads, int of) {
      return &array.values[((batch * length + at) * heads + of) * width];
    };

    const double *q = row(p.q, p.shape.queries, query, p.shape.heads, head);
    std::vector<double> scores(visible);
    for (int key = 0; key < visible; ++key) {
      const double *k = row(p.k, p.shape.keys, key, p.shape.kvHeads, kvHead);
      scores[key] = p.variant.scale * std::inner_product(q, q + width, k, 0.0);
    }
    const double peak = std::ranges::max(scores);
    double total = 0;
    for (const double score : scores)
      total += std::exp(score - peak);
    lse(batch, head, query) = peak + std::log(total);
    lseTolerance(batch, head, query) = 0x1p-17 * (1 + std::abs(peak));

    // The kernel rounds each weight to the dtype, and then the result. A weight too small to be a
    // normal number there errs by a fixed amount instead.
    const bool isBf16 = p.variant.dtype == KILN_DTYPE_BF16;
    const double rounding = isBf16 ? 0x1p-8 : 0x1p-11, least = isBf16 ? 0x1p-126 : 0x1p-25;
    double *sums = &out(batch, query, head, 0), *slack = &outTolerance(batch, query, head, 0);
    for (int key = 0; key < visible; ++key) {
      const double *v = row(p.v, p.shape.keys, key, p.shape.kvHeads, kvHead);
      const double weight = std::exp(scores[key] - peak) / total;
      for (int index = 0; index < width; ++index) {
        sums[index] += weight * v[index];
        slack[index] += (2 * rounding * weight + least) * std::abs(v[index]);
      }
    }
  }

  Array out, outTolerance, lse, lseTolerance;
};

class Attention : public Simulated, public testing::WithParamInterface<Variant> {
protected:
  void check(const Problem &problem) const {
    const auto [batch, queries, keys, heads, kvHeads] = problem.shape;
    SCOPED_TRACE(fmt::format("batch {}, {} queries, {} keys, {} heads on {}", batch, queries, keys,
                             heads, kvHeads));
    const kiln_dtype dtype = GetParam().dtype;
    const Reference expected(problem);
    const Tensor q(dtype, problem.q), k(dtype, problem.k), v(dtype, problem.v);
    inEveryOrder([&] {
      const Tensor out = Tensor::like(dtype, expected.out);
      const Tensor lse = Tensor::like(KILN_DTYPE_F32, expected.lse);
      plan.run({.q = &q, .k = &k, .v = &v, .out = &out, .lse = &lse},
               {.workspace = workspace.data(), .workspace_bytes = workspace.size()});
      EXPECT_TRUE(out.isNear(expected.out, expected.outTolerance));
      EXPECT_TRUE(lse.isNear(expected.lse, expected.lseTolerance));
    });
  }

  Plan plan{{.device = gpu(),
             .dtype = GetParam().dtype,
             .head_dim = GetParam().headDim,
             .causal = GetParam().causal,
             .scale = &GetParam().scale}};
  Buffer workspace{gpu(), plan.workspaceBytes()};
};

TEST_P(Attention, MatchesItsDefinition) {
  for (const Shape &shape : std::initializer_list<Shape>{
           {1, 1, 1, 1, 1},
           {1, 129, 257, 1, 1},
           {1, 450, 70, 2, 1}, // Under a causal mask whole blocks of queries see no key.
           {1, 5, 0, 3, 1},
           {2, 20, 33, 4, 2}, // Enough tickets for one block to wrap its ring of queries.
       })
    check({GetParam(), shape});

  // Enough keys for two laps of a ring of four. They are taken last to first, so making the first
  // ones large forces rows to rescale what they have summed.
  Problem rising(GetParam(), {1, 40, 1100, 1, 1});
  for (double &value : std::span(rising.k.values).first(200 * GetParam().headDim))
    value *= 4;
  check(rising);
}

std::vector<Variant> variants() {
  // A negative scale compiles to other code, and a large one takes the branch for huge scores.
  std::vector<Variant> all{{KILN_DTYPE_BF16, 128, true, -0.125}, {KILN_DTYPE_BF16, 128, true, 16}};
  for (const kiln_dtype dtype : {KILN_DTYPE_F16, KILN_DTYPE_BF16})
    for (const int headDim : {64, 128, 256})
      for (const bool causal : {false, true})
        all.push_back({dtype, headDim, causal});
  return all;
}

std::string nameOf(const testing::TestParamInfo<Variant> &info) {
  const auto [dtype, headDim, causal, scale] = info.param;
  const char *note = scale < 0 ? "_negative_scale" : scale > 1 ? "_large_scale" : "";
  return fmt::format("{}_{}_{}{}", kiln_dtype_name(dtype), headDim, causal ? "causal" : "full",
                     note);
}

INSTANTIATE_TEST_SUITE_P(, Attention, testing::ValuesIn(variants()), nameOf);

} // namespace
} // namespace kiln::simulator
