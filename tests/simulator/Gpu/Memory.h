// Global and shared memory. Both start as all ones, which is a NaN in every floating-point type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace kiln::simulator {

/// TMA and wgmma reach shared memory in aligned pieces of this many bytes.
constexpr uint32_t kGrainBytes = 16;

/// Where the byte at `address` lies under the swizzle of `width` bytes: the grains of each span of
/// that width are permuted by the number of their 128-byte line.
constexpr uint32_t swizzled(uint32_t address, uint32_t width) {
  return address ^ (address / 128 % (width / kGrainBytes) * kGrainBytes);
}

/// Host memory, with the host's addresses.
class GlobalMemory {
public:
  uint64_t allocate(size_t bytes);
  void free(uint64_t address);
  /// Takes in memory that another allocator owns, in place of whatever it took in there before.
  void adopt(uint64_t address, size_t bytes);

  /// Faults unless the bytes lie within one allocation.
  std::byte *at(uint64_t address, size_t bytes, size_t alignment = 1) const;

private:
  std::map<uint64_t, size_t, std::greater<>> sizes; ///< By address, the highest first.
};

/// One block's shared memory. Asynchronous work may touch its bytes at any moment from its issue to
/// its completion, so it is announced at both, and any write that meets it between them is a fault.
class SharedMemory {
public:
  using Time = uint64_t;

  /// The address of the first byte. The system keeps those before it.
  static constexpr uint32_t kBase = 1024;

  SharedMemory(uint32_t bytes, int threads);

  void load(uint32_t address, void *to, uint32_t size) const;
  /// A store that `landsAlone` has no thread to follow it with a fence, so its readers make one.
  void store(uint32_t address, const void *from, uint32_t size, int thread,
             bool landsAlone = false);
  /// Lets asynchronous work that is issued later read what `thread` has stored.
  void fenceProxy(int thread) { fencedAt[thread] = ++clock; }

  // These four take one grain each, or a part of one.
  void beginRead(uint32_t address, int reader) const;
  const std::byte *finishRead(uint32_t address, Time began) const;
  void beginWrite(uint32_t address, uint32_t size = kGrainBytes);
  void finishWrite(uint32_t address, const std::byte *from, uint32_t size = kGrainBytes);

  Time now() const { return clock; }

private:
  static constexpr int kTma = -1;

  /// The last write to a grain.
  struct Write {
    Time time = 0;
    int writer = kTma;
    bool landedAlone = false;
  };

  /// Faults unless the bytes are aligned, in bounds, and not being written.
  uint32_t offsetOf(uint32_t address, uint32_t size) const;

  std::vector<std::byte> bytes;
  std::vector<Write> writes;
  std::vector<uint16_t> inFlight; ///< For each grain, a bit for each byte.
  std::vector<Time> fencedAt;
  Time clock = 0;
};

} // namespace kiln::simulator
