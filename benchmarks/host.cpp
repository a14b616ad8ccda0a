// What a warm call from C costs the host, on the default device. host.py has the same calls.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <deque>
#include <numeric>
#include <vector>

#include <kiln/kiln.hpp>

namespace {

constexpr int kBursts = 21, kCalls = 100; // Too few calls to fill the driver's queue.

class Bench {
public:
  /// Of zeros.
  kiln_tensor tensor(kiln_dtype dtype, std::initializer_list<int64_t> shape) {
    const std::vector<char> zeros(
        std::accumulate(shape.begin(), shape.end(), int64_t{8}, std::multiplies()));
    const kiln::Buffer &buffer = buffers.emplace_back(device, zeros.size());
    buffer.copyFrom(zeros.data());
    return kiln::denseTensor(buffer.data(), dtype, device, shape);
  }

  void measure(const char *name, kiln_plan_options options, kiln_plan_arguments arguments) const {
    const kiln_launch_options launch{.workspace = workspace.data(),
                                     .workspace_bytes = workspace.size()};
    const kiln::Plan ahead(options, arguments);
    const double run = microseconds([&](int) { ahead.run(arguments, launch); });
    const auto planAndRun = [&](int) { kiln::Plan(options, arguments).run(arguments, launch); };
    const double planned = microseconds(planAndRun);

    const int64_t tokens = arguments.q->shape[1];
    kiln_tensor q = *arguments.q, out = *arguments.out;
    float scale = 1;
    options.scale = &scale, arguments.q = &q, arguments.out = &out;
    const double varied = microseconds([&](int number) {
      scale = 1 / static_cast<float>(number + 1);
      q.shape[1] = out.shape[1] = tokens - number % tokens;
      planAndRun(number);
    });
    std::printf("%s: %.1f us to run, %.1f to plan and run, %.1f with a new scale and lengths\n",
                name, run, planned, varied);
  }

  void measure(const char *name, const kiln_append_arguments &arguments) const {
    const kiln::AppendPlan plan(
        {.device = device, .dtype = arguments.k->dtype, .addressing = KILN_ADDRESS_BY_SLOT});
    std::printf("%s: %.1f us to run\n", name, microseconds([&](int) { plan.run(arguments); }));
  }

private:
  /// `call` is given a number that it has not had before.
  double microseconds(const auto &call) const {
    std::array<double, kBursts> samples{};
    for (int number = 0; double &sample : samples) {
      kiln::check(kiln_device_synchronize(device));
      const auto start = std::chrono::steady_clock::now();
      for (int count = 0; count < kCalls; ++count)
        call(number++);
      const std::chrono::duration<double, std::micro> span =
          std::chrono::steady_clock::now() - start;
      sample = span.count() / kCalls;
    }
    std::ranges::sort(samples);
    return samples[kBursts / 2];
  }

  kiln_device device = kiln::defaultDevice();
  kiln::Buffer workspace{device, size_t{64} << 20};
  std::deque<kiln::Buffer> buffers;
};

} // namespace

int main() try {
  Bench bench;
  const auto heads = [&](int64_t batch, int64_t tokens, int64_t count) {
    return bench.tensor(KILN_DTYPE_BF16, {batch, tokens, count, 128});
  };
  for (const int batch : {8, 64}) {
    const kiln_tensor q = heads(batch, 128, 32), out = heads(batch, 128, 32),
                      kv = heads(batch, 128, 8);
    bench.measure(batch == 8 ? "dense" : "dense, with a ticket counter", {.causal = batch == 8},
                  {.q = &q, .k = &kv, .v = &kv, .out = &out});
  }

  const kiln_tensor q = heads(8, 8, 32), out = heads(8, 8, 32), cache = heads(64, 16, 8);
  const kiln_tensor table = bench.tensor(KILN_DTYPE_I32, {8, 8});
  const kiln_tensor lengths = bench.tensor(KILN_DTYPE_I32, {8});
  kiln_plan_arguments paged{
      .q = &q, .k = &cache, .v = &cache, .out = &out, .seqused_k = &lengths, .block_table = &table};
  bench.measure("paged, whole", {.causal = true, .forbidden = KILN_CHOICE_SPLITS}, paged);
  bench.measure("paged, split", {.causal = true}, paged);
  const kiln_tensor fewer = heads(8, 2, 32), replies = heads(8, 2, 32);
  paged.q = &fewer, paged.out = &replies;
  bench.measure("decode", {.causal = true}, paged);

  const kiln_tensor kv = heads(1, 64, 8), values = heads(64, 16, 8);
  const kiln_tensor slots = bench.tensor(KILN_DTYPE_I64, {64});
  bench.measure(
      "cache write",
      {.k = &kv, .v = &kv, .k_cache = &cache, .v_cache = &values, .slot_mapping = &slots});
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
