#include "tests/simulator/Gpu/Memory.h"

#include <bit>
#include <cstring>
#include <new>

#include "tests/simulator/Gpu/Fault.h"

namespace kiln::simulator {

constexpr int kPoison = 0xFF;
constexpr std::align_val_t kAllocationAlignment{256};

uint64_t GlobalMemory::allocate(size_t bytes) {
  void *memory = std::memset(operator new(bytes, kAllocationAlignment), kPoison, bytes);
  return sizes.emplace(std::bit_cast<uint64_t>(memory), bytes).first->first;
}

void GlobalMemory::free(uint64_t address) {
  if (sizes.erase(address) == 0)
    fault("no allocation starts at {:#x}", address);
  operator delete(std::bit_cast<void *>(address), kAllocationAlignment);
}

void GlobalMemory::adopt(uint64_t address, size_t bytes) {
  std::erase_if(sizes, [&](const auto &old) {
    return old.first < address + bytes && address < old.first + old.second;
  });
  sizes[address] = bytes;
}

std::byte *GlobalMemory::at(uint64_t address, size_t bytes, size_t alignment) const {
  const auto found = sizes.lower_bound(address);
  if (found == sizes.end() || address - found->first + bytes > found->second)
    fault("{} bytes at {:#x} lie outside every allocation", bytes, address);
  if (address % alignment != 0)
    fault("global address {:#x} is not aligned to {} bytes", address, alignment);
  return std::bit_cast<std::byte *>(address);
}

SharedMemory::SharedMemory(uint32_t bytes, int threads)
    : bytes(bytes, std::byte{kPoison}), writes(bytes / kGrainBytes + 1), inFlight(writes.size()),
      fencedAt(threads) {}

static uint16_t bitsFor(uint32_t address, uint32_t size) {
  return ((1U << size) - 1) << address % kGrainBytes;
}

uint32_t SharedMemory::offsetOf(uint32_t address, uint32_t size) const {
  const uint32_t offset = address - kBase;
  if (size_t{offset} + size > bytes.size())
    fault("{} bytes at shared offset {} lie outside the block's {}", size,
          static_cast<int32_t>(offset), bytes.size());
  if (offset % size != 0)
    fault("shared offset {} is not aligned to {} bytes", offset, size);
  if ((inFlight[offset / kGrainBytes] & bitsFor(offset, size)) != 0)
    fault("a load is still writing shared offset {}", offset);
  return offset;
}

void SharedMemory::load(uint32_t address, void *to, uint32_t size) const {
  std::memcpy(to, &bytes[offsetOf(address, size)], size);
}

void SharedMemory::store(uint32_t address, const void *from, uint32_t size, int thread,
                         bool landsAlone) {
  const uint32_t offset = offsetOf(address, size);
  std::memcpy(&bytes[offset], from, size);
  writes[offset / kGrainBytes] = {.time = ++clock, .writer = thread, .landedAlone = landsAlone};
}

void SharedMemory::beginRead(uint32_t address, int reader) const {
  const Write &last = writes[offsetOf(address, kGrainBytes) / kGrainBytes];
  if (last.landedAlone && fencedAt[reader] < last.time)
    fault("cp.async wrote shared offset {} and its reader has made no proxy fence since",
          address - kBase);
  if (!last.landedAlone && last.writer != kTma && fencedAt[last.writer] < last.time)
    fault("thread {} wrote shared offset {} and has made no proxy fence since", last.writer,
          address - kBase);
}

const std::byte *SharedMemory::finishRead(uint32_t address, Time began) const {
  const uint32_t offset = address - kBase;
  if (const Write &last = writes[offset / kGrainBytes]; last.time > began)
    fault("{} overwrote shared offset {} while it was still being read",
          last.writer == kTma ? "a TMA load" : fmt::format("thread {}", last.writer), offset);
  return &bytes[offset];
}

void SharedMemory::beginWrite(uint32_t address, uint32_t size) {
  const uint32_t grain = offsetOf(address, size) / kGrainBytes;
  writes[grain] = {.time = ++clock};
  inFlight[grain] |= bitsFor(address, size);
}

void SharedMemory::finishWrite(uint32_t address, const std::byte *from, uint32_t size) {
  std::memcpy(&bytes[address - kBase], from, size);
  inFlight[(address - kBase) / kGrainBytes] &= ~bitsFor(address, size);
}

} // namespace kiln::simulator
