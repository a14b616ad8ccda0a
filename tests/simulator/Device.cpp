#include "tests/simulator/Device.h"

#include <algorithm>
#include <cstdlib>

#include "cache/Files.h"

namespace kiln::simulator {

constexpr size_t kArgumentLimit = 4096;

Device &device = *new Device;

Chip Chip::current() {
  const char *name = std::getenv("KILN_SIMULATED_CHIP");
  return {name ? name : "sm_90"};
}

int Chip::sharedBytes() const {
  if (isAmd())
    return (name == "gfx950" ? 160 : 64) * 1024;
  return (capability() == 80 ? 163 : capability() == 90 || capability() == 100 ? 227 : 99) * 1024;
}

void configure(Options options) {
  const std::scoped_lock lock(device.mutex);
  device.options = std::move(options);
}

HostModule *Device::load(const char *file, const void *image) {
  const auto holdsImage = [&](const std::filesystem::path &path) {
    const std::string bytes = exists(path) ? readFile(path) : "";
    return !bytes.empty() &&
           std::mismatch(bytes.begin(), bytes.end(), static_cast<const char *>(image)).first ==
               bytes.end();
  };
  if (const char *cache = std::getenv("KILN_CACHE_DIR"))
    for (const std::filesystem::path &entry : std::filesystem::directory_iterator(cache))
      // Another process's draft may go at any moment.
      if (!entry.filename().string().starts_with('.') && holdsImage(entry / file))
        return &modules.emplace_back(readFile(entry / "kernel.llir"), memory);
  fault("the simulator runs only a {} that is in the cache: set KILN_CACHE_DIR and KILN_NVRTC=none",
        file);
}

HostModule::Kernel *kernelOf(void *module, const char *name) {
  auto &kernels = static_cast<HostModule *>(module)->kernels;
  if (!kernels.contains(name))
    fault("the module has no kernel {}", name);
  return &kernels[name];
}

void Device::launch(void *function, Sizes grid, Sizes block, unsigned sharedBytes,
                    void **parameters) {
  const auto &kernel = *static_cast<const HostModule::Kernel *>(function);
  const Chip chip = Chip::current();
  const int lanes = chip.isAmd() ? 2 * kWarpThreads : kWarpThreads;
  if (grid[1] * grid[2] * block[1] * block[2] != 1 || block[0] % lanes != 0)
    fault("there is a model only for one row of blocks, each one row of whole warps");
  if (grid[0] == 0 || block[0] == 0 || block[0] > kernel.maxThreads ||
      sharedBytes > kernel.maxSharedBytes || kernel.argumentBytes > kArgumentLimit)
    fault("cannot launch {} blocks of {} threads, {} shared bytes and {} bytes of arguments",
          grid[0], block[0], sharedBytes, kernel.argumentBytes);

  alignas(64) std::array<std::byte, kArgumentLimit> arguments{};
  std::memcpy(arguments.data(), parameters[0], kernel.argumentBytes);
  const Launch launch{kernel.entry,
                      arguments.data(),
                      static_cast<int>(grid[0]),
                      static_cast<int>(block[0]),
                      sharedBytes,
                      lanes,
                      chip.name == "gfx942",
                      kernel.residents};
  const bool backwards = options.order == Order::HighestFirst;
  for (int step = 0; step < launch.blocks; ++step)
    Block(launch, backwards ? launch.blocks - 1 - step : step, memory, options).run();
}

} // namespace kiln::simulator
