// A continuous-batching loop over a paged cache: `serve [STEPS]`. On a GPU, steps that only decode
// replay one CUDA graph. It checks its results, and reports any compile or growth in memory.
#include <malloc.h>

#include <charconv>
#include <cstdio>
#include <optional>

#include "Gpu.h"
#include "Layer.h"

namespace serve {
namespace {

constexpr int kCheckedSteps = 300; ///< Spread over the run.
constexpr double kTolerance = 0.02;

/// Of each request's newest token. A NaN counts as infinite.
double worstError(const std::vector<Request> &batch, const std::vector<Bf16> &out, int head) {
  double worst = 0;
  size_t token = 0;
  for (const Request &request : batch) {
    token += request.fresh;
    const Bf16 *row = &out[((token - 1) * kHeads + head) * kHeadDim];
    for (const double exact : expected(request.id, request.cached + request.fresh - 1, head)) {
      const double error = std::abs(widen(*row++) - exact);
      worst = std::isnan(error) ? INFINITY : std::max(worst, error);
    }
  }
  return worst;
}

bool serve(int steps) {
  kiln_set_logger(
      [](kiln_log_level, const char *text, void *) { std::printf("[kiln] %s\n", text); }, nullptr);
  const kiln_device device = kiln::defaultDevice();
  std::optional<Gpu> gpu;
  if (device.type == KILN_DEVICE_CUDA)
    gpu.emplace(device.index);
  void *stream = gpu ? gpu->stream : nullptr;

  Layer::warm(device);
  kiln_freeze_planning(true); // From here on, a kernel that is missing is an error and no stall.
  Layer layer(device);
  std::function<void()> decode = [&] { layer.enqueue(kMaxBatch, stream); };
  if (gpu)
    decode = gpu->capture(decode);
  const uint64_t compiles = kiln_compile_count();
  std::printf("started on the %s: %d compiles, of %.0f ms in all\n", gpu ? "GPU" : "CPU",
              static_cast<int>(compiles), kiln_compile_milliseconds());

  // Measured with no request's pages on the heap, once buffers and queues have had time to fill.
  const auto inUse = [&] {
    return std::pair(static_cast<int64_t>(mallinfo2().uordblks),
                     -static_cast<int64_t>(gpu ? gpu->freeBytes() : 0));
  };
  double worst = 0;
  int decodes = 0;
  const auto run = [&](int count) {
    Scheduler scheduler;
    decodes = 0;
    for (int step = 0; step < count; ++step) {
      const std::vector<Request> &batch = scheduler.next();
      const int tokens = layer.load(batch);
      decodes += tokens <= kMaxBatch;
      tokens <= kMaxBatch ? decode() : layer.enqueue(tokens, stream);
      if (step % std::max(count / kCheckedSteps, 1) == 0)
        worst = std::max(worst, worstError(batch, layer.read(), step % kHeads));
    }
  };
  run(std::min(steps, 2000));
  const auto [host, onDevice] = inUse();
  run(steps);
  const auto [hostAfter, onDeviceAfter] = inUse();

  std::printf("%d steps, %d of them decode only: worst error %.4f, %d compiles, memory grew by "
              "%lld bytes on the host and %lld on the device\n",
              steps, decodes, worst, static_cast<int>(kiln_compile_count() - compiles),
              static_cast<long long>(hostAfter - host),
              static_cast<long long>(onDeviceAfter - onDevice));
  return worst <= kTolerance && kiln_compile_count() == compiles;
}

} // namespace
} // namespace serve

int main(int argc, char **argv) try {
  const std::string_view text = argc > 1 ? argv[1] : "1000";
  int steps = 0; // It stays so if the text is no number, or too large a one.
  std::from_chars(text.data(), text.data() + text.size(), steps);
  if (steps < 1)
    throw std::invalid_argument("usage: serve [STEPS], with at least one step");
  return serve::serve(steps) ? 0 : 1;
} catch (const std::exception &error) {
  std::fprintf(stderr, "serve: %s\n", error.what());
  return 1;
}
