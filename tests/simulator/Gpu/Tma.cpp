#include "tests/simulator/Gpu/Tma.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "tests/simulator/Gpu/Fault.h"

namespace kiln::simulator {

//===- Tensor maps --------------------------------------------------------------------------===//

static void checkMapAlignment(const void *place) {
  if (std::bit_cast<uintptr_t>(place) % 64 != 0)
    fault("a tensor map must be aligned to 64 bytes");
}

void TensorMap::encode(void *place) const {
  checkMapAlignment(place);
  if (data % kGrainBytes != 0)
    fault("the data must be aligned to 16 bytes");
  for (uint32_t axis = 0; axis < rank; ++axis) {
    if (extents[axis] == 0 || extents[axis] > uint64_t{1} << 32)
      fault("extent {} must be from 1 to 2^32", extents[axis]);
    if (axis > 0 && (strides[axis] % kGrainBytes != 0 || strides[axis] >= uint64_t{1} << 40))
      fault("stride {} must be a multiple of 16 below 2^40", strides[axis]);
    if (box[axis] == 0 || box[axis] > 256)
      fault("box side {} must be from 1 to 256", box[axis]);
  }
  const uint32_t rowBytes = box[0] * elementBytes;
  if (rowBytes % kGrainBytes != 0)
    fault("a box's row of {} bytes must be a multiple of 16", rowBytes);
  if (swizzleBytes > kGrainBytes && rowBytes > swizzleBytes)
    fault("a box's row of {} bytes must fit its swizzle of {}", rowBytes, swizzleBytes);
  if (rowBytes < swizzleBytes)
    fault("there is no model for a box that is narrower than its swizzle");

  static_assert(sizeof(TensorMap) <= 128);
  std::memcpy(place, this, sizeof(TensorMap));
}

TensorMap TensorMap::decode(const void *place) {
  checkMapAlignment(place);
  TensorMap map;
  std::memcpy(&map, place, sizeof(TensorMap));
  if (map.mark != kMark)
    fault("its operand is no tensor map");
  return map;
}

//===- Boxes --------------------------------------------------------------------------------===//

Box::Box(const void *tensorMap, int rank, Operands coordinates, uint32_t address)
    : map(TensorMap::decode(tensorMap)), address(address) {
  if (map.rank != static_cast<uint32_t>(rank))
    fault("its tensor map has rank {}", map.rank);
  for (int axis = 0; axis < rank; ++axis)
    corner[axis] = coordinates.get<int32_t>(axis);
  if (corner[0] * map.elementBytes % kGrainBytes != 0)
    fault("inner coordinate {} is not a multiple of 16 bytes", corner[0]);
  if (address % 128 != 0)
    fault("shared offset {} is not aligned to 128 bytes", address - SharedMemory::kBase);
}

bool Box::startsBeforeTensor() const { return std::ranges::min(corner) < 0; }

std::vector<Box::Grain> Box::grains() const {
  uint32_t rows = 1;
  for (uint32_t axis = 1; axis < map.rank; ++axis)
    rows *= map.box[axis];
  const int64_t boxBytes = map.box[0] * map.elementBytes, first = corner[0] * map.elementBytes;

  std::vector<Grain> grains;
  for (uint32_t row = 0; row < rows; ++row) {
    uint64_t start = map.data;
    auto length = static_cast<int64_t>(map.extents[0] * map.elementBytes);
    for (uint32_t axis = 1, rest = row; axis < map.rank; rest /= map.box[axis++]) {
      const uint64_t index = corner[axis] + rest % map.box[axis];
      start += index * map.strides[axis];
      length = index < map.extents[axis] ? length : 0;
    }
    for (int64_t byte = first; byte < first + boxBytes; byte += kGrainBytes) {
      const int64_t inside = byte < 0 ? 0 : std::clamp<int64_t>(length - byte, 0, kGrainBytes);
      grains.push_back({swizzled(address + grains.size() * kGrainBytes, map.swizzleBytes),
                        start + byte, static_cast<uint32_t>(inside)});
    }
  }
  return grains;
}

//===- Copies -------------------------------------------------------------------------------===//

void Tma::startLoad(const Box &box, uint32_t barrier) {
  for (const Box::Grain &grain : loads.emplace_back(box.grains(), barrier).grains)
    shared.beginWrite(grain.shared);
}

bool Tma::finishAwaitedLoad() {
  const auto load = std::ranges::find_if(
      loads, [&](const Load &load) { return mbarriers.at(load.barrier).isAwaited(); });
  if (load == loads.end())
    return false;

  // What lies outside the tensor loads as zero, and counts towards the barrier like the rest.
  for (const Box::Grain &grain : load->grains) {
    std::array<std::byte, kGrainBytes> data{};
    if (grain.inside > 0)
      std::memcpy(data.data(), global.at(grain.global, grain.inside), grain.inside);
    shared.finishWrite(grain.shared, data.data());
  }
  mbarriers.at(load->barrier).receive(static_cast<int>(load->grains.size() * kGrainBytes));
  loads.erase(load);
  return true;
}

void Tma::startStore(const Box &box, bool adds) {
  if (box.startsBeforeTensor())
    fault("a TMA store cannot start at a negative coordinate");
  for (const Box::Grain &grain : box.grains()) {
    shared.beginRead(grain.shared, threads.current());
    unreadStores[threads.current()].open.push_back({grain, shared.now(), adds});
  }
}

void Tma::commitStores() {
  StoreGroups &groups = unreadStores[threads.current()];
  groups.committed.push_back(std::exchange(groups.open, {}));
}

void Tma::awaitStoreReads(uint32_t pending) {
  auto &committed = unreadStores[threads.current()].committed;
  for (; committed.size() > pending; committed.pop_front())
    for (Store &store : committed.front()) {
      std::memcpy(store.data.data(), shared.finishRead(store.grain.shared, store.began),
                  kGrainBytes);
      if (store.grain.inside > 0)
        unwrittenStores[threads.current()].push_back(store);
    }
}

void Tma::awaitStores(uint32_t pending) {
  awaitStoreReads(pending);
  write(unwrittenStores[threads.current()]);
}

/// An H100 writes the whole of a grain in which a row ends.
void Tma::write(std::vector<Store> &stores) {
  using Floats = std::array<float, kGrainBytes / sizeof(float)>;
  for (const auto &[grain, began, adds, data] : std::exchange(stores, {})) {
    void *place = global.at(grain.global, kGrainBytes);
    auto &held = *static_cast<Floats *>(place);
    if (adds)
      std::ranges::transform(held, std::bit_cast<Floats>(data), held.begin(), std::plus());
    else
      std::memcpy(place, data.data(), kGrainBytes);
  }
}

void Tma::finish() {
  if (!loads.empty())
    fault("the block ends while a TMA load is still writing its shared memory");
  for (const auto &[thread, groups] : unreadStores)
    if (!groups.open.empty() || !std::ranges::all_of(groups.committed, std::ranges::empty))
      fault("the block ends while thread {}'s TMA store is still reading its shared memory",
            thread);
  for (auto &[thread, stores] : unwrittenStores)
    write(stores);
}

} // namespace kiln::simulator
