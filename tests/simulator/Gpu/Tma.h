// The tensor memory accelerator, which copies boxes between global and shared memory.
#pragma once

#include <deque>
#include <list>

#include "tests/simulator/Gpu/Barriers.h"

namespace kiln::simulator {

constexpr int kMaxRank = 5;

/// What the simulator keeps in the 128 opaque bytes of a tensor map. Axes count from the innermost.
struct TensorMap {
  /// Holds the map to the limits that cuTensorMapEncodeTiled documents, and writes it to `place`.
  void encode(void *place) const;
  static TensorMap decode(const void *place);

  static constexpr uint32_t kMark = 0x70616D74;

  uint32_t mark = kMark;
  uint32_t rank = 0, elementBytes = 0;
  uint32_t swizzleBytes = kGrainBytes; ///< A swizzle of one grain moves nothing.
  std::array<uint32_t, kMaxRank> box{};
  uint64_t data = 0;
  std::array<uint64_t, kMaxRank> extents{}, strides{};
};

/// A box of a tensor, and its place in shared memory.
class Box {
public:
  Box(const void *tensorMap, int rank, Operands coordinates, uint32_t address);

  /// Sixteen bytes of the box, of which the first `inside` are within the tensor.
  struct Grain {
    uint32_t shared;
    uint64_t global;
    uint32_t inside;
  };

  std::vector<Grain> grains() const;
  bool startsBeforeTensor() const;

private:
  TensorMap map;
  std::array<int64_t, kMaxRank> corner{};
  uint32_t address;
};

class Tma {
public:
  Tma(Threads &threads, const GlobalMemory &global, SharedMemory &shared, MBarriers &mbarriers)
      : threads(threads), global(global), shared(shared), mbarriers(mbarriers) {}

  void startLoad(const Box &box, uint32_t barrier);
  /// Completes the oldest load that a thread is waiting for, if there is one.
  bool finishAwaitedLoad();

  /// Stores are gathered into groups by each thread for itself.
  void startStore(const Box &box, bool adds);
  void commitStores();
  /// Reads the sources of all but this thread's newest `pending` groups.
  void awaitStoreReads(uint32_t pending);
  /// The same, and then writes what this thread's stores have read.
  void awaitStores(uint32_t pending);

  /// The other stores reach global memory only now, at the end of the block.
  void finish();

private:
  struct Load {
    std::vector<Box::Grain> grains;
    uint32_t barrier;
  };
  struct Store {
    Box::Grain grain;
    SharedMemory::Time began;
    bool adds; ///< In f32.
    std::array<std::byte, kGrainBytes> data;
  };
  struct StoreGroups {
    std::vector<Store> open;
    std::deque<std::vector<Store>> committed;
  };

  void write(std::vector<Store> &stores);

  Threads &threads;
  const GlobalMemory &global;
  SharedMemory &shared;
  MBarriers &mbarriers;
  std::list<Load> loads;
  std::map<int, StoreGroups> unreadStores; ///< By thread.
  std::map<int, std::vector<Store>> unwrittenStores;
};

} // namespace kiln::simulator
