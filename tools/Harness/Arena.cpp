#include "tools/Harness/Arena.h"

#include <unistd.h>

#include <bit>

namespace kiln::tool {

constexpr size_t kMargin = 4096;
constexpr std::byte kPoison{0xFF};
/// Up to this size a block has room to spare, so that it is seldom replaced.
constexpr size_t kLargestRoundedBlock = size_t{1} << 28;

void requireMemory(double bytes) {
  if (bytes > static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)))
    throw std::runtime_error("there is not enough memory for tensors of this shape");
}

std::byte *Twin::at(Extents indices) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < indices.size(); ++axis)
    offset += indices.begin()[axis] * tensor.strides[axis];
  return host + offset * bytesOf(tensor.dtype);
}

std::span<const std::byte> Twin::bytes() const { return {host, at({tensor.shape[0]})}; }

Twin Twin::view(int64_t offset, Extents shape, Extents strides) const {
  const int64_t skipped = offset * bytesOf(tensor.dtype);
  Twin result{denseTensor(static_cast<std::byte *>(tensor.data) + skipped, tensor.dtype,
                          tensor.device, shape),
              host + skipped};
  std::ranges::copy(strides, result.tensor.strides);
  return result;
}

Twin Arena::allocate(kiln_dtype dtype, Extents shape) {
  auto size = static_cast<double>(bytesOf(dtype));
  for (const int64_t extent : shape)
    size *= static_cast<double>(extent);
  double total = size;
  for (size_t index = 0; index < used; ++index)
    total += static_cast<double>(blocks[index]->bytes);
  requireMemory(device.type == KILN_DEVICE_CPU ? 2 * total : total); // Both twins are the host's.
  const size_t bytes = static_cast<size_t>(size) + 2 * kMargin;

  if (used == blocks.size())
    blocks.emplace_back();
  std::optional<Block> &block = blocks[used];
  if (!block || block->buffer.size() < bytes) {
    const size_t capacity = bytes < kLargestRoundedBlock ? std::bit_ceil(bytes) : bytes;
    block.reset();
    block = {std::make_unique_for_overwrite<std::byte[]>(capacity), Buffer(device, capacity)};
  }
  ++used;
  block->bytes = bytes;
  std::fill_n(block->host.get(), bytes, kPoison);
  auto *data = static_cast<std::byte *>(block->buffer.data());
  return {denseTensor(data + kMargin, dtype, device, shape), block->host.get() + kMargin};
}

void Arena::upload() const {
  for (size_t index = 0; index < used; ++index) {
    const Block &block = *blocks[index];
    check(kiln_copy_to_device(device, block.buffer.data(), block.host.get(), block.bytes));
  }
}

static std::span<std::byte> withMargins(const Twin &twin) {
  return {twin.host - kMargin, twin.bytes().size() + 2 * kMargin};
}

void Arena::upload(const Twin &twin) const {
  const std::span whole = withMargins(twin);
  auto *data = static_cast<std::byte *>(twin.tensor.data);
  check(kiln_copy_to_device(device, data - kMargin, whole.data(), whole.size()));
}

void Arena::poison(const Twin &twin) const {
  std::ranges::fill(withMargins(twin), kPoison);
  upload(twin);
}

void Arena::download(const Twin &twin, const char *name) const {
  const std::span whole = withMargins(twin);
  const auto *data = static_cast<const std::byte *>(twin.tensor.data);
  check(kiln_copy_from_device(device, whole.data(), data - kMargin, whole.size()));
  for (const auto margin : {whole.first(kMargin), whole.last(kMargin)})
    if (std::ranges::count(margin, kPoison) != kMargin)
      throw StrayWrite(std::string("the kernel wrote outside ") + name);
}

} // namespace kiln::tool
