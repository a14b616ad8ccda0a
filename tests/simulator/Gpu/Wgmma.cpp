#include "tests/simulator/Gpu/Wgmma.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "tests/simulator/Gpu/Fault.h"

namespace kiln::simulator {
namespace {

constexpr int kDepthBytes = 32;

/// A signalling NaN, which no arithmetic yields, with twelve bits to spare.
struct Receipt {
  static constexpr uint32_t kTag = 0x7FA5A;

  bool isValid() const { return tag == kTag; }

  uint32_t index : 7;
  uint32_t accumulator : 5;
  uint32_t tag : 20 = kTag;
};

/// Rows `first` to `first + count` of a, or such columns of b, where a descriptor says they lie.
///
/// Shared memory holds a matrix as lines that are as long as the swizzle is wide, in sets of eight.
/// Plainly, a line is one m or n, and the stride offset leads from one set to the next. Transposed,
/// a line is one k; the stride offset does the same, and the leading offset leads to the lines that
/// carry on where these end.
class SharedMatrix {
public:
  SharedMatrix(uint64_t descriptor, Format format, bool transposed, int first, int count)
      : start(field(descriptor, 0)), leadingOffset(field(descriptor, 16)),
        strideOffset(field(descriptor, 32)), lineBytes(256 >> (descriptor >> 62)), format(format),
        transposed(transposed), first(first), count(count) {
    constexpr uint64_t kModelledBits = 0xC000'3FFF'3FFF'3FFF;
    if (descriptor >> 62 == 0 || (descriptor & ~kModelledBits) != 0)
      fault("there is no model for descriptor {:#018x}", descriptor);
  }

  void beginRead(const SharedMemory &shared, int reader) const {
    forEachGrain([&](uint32_t address, int, int) { shared.beginRead(address, reader); });
  }

  std::vector<float> finishRead(const SharedMemory &shared, SharedMemory::Time began) const {
    std::vector<float> matrix(depth() * count);
    forEachGrain([&](uint32_t address, int k, int across) {
      const void *grain = shared.finishRead(address, began);
      for (int index = 0; index < inGrain(); ++index)
        matrix[k * count + across + index * (transposed ? 1 : count)] = format.itemOf(grain, index);
    });
    return matrix;
  }

private:
  int depth() const { return kDepthBytes / format.bytes(); }
  int inGrain() const { return kGrainBytes / format.bytes(); }

  static uint32_t field(uint64_t descriptor, int bit) { return (descriptor >> bit & 0x3FFF) << 4; }

  template <typename Visit>
  void forEachGrain(Visit visit) const {
    for (int k = 0; k < depth(); k += transposed ? 1 : inGrain())
      for (int across = 0; across < count; across += transposed ? inGrain() : 1) {
        const uint32_t line = transposed ? k : first + across;
        const uint32_t byte = (transposed ? first + across : k) * format.bytes();
        const uint32_t address = start + line / 8 * strideOffset + line % 8 * lineBytes +
                                 byte / lineBytes * leadingOffset + byte % lineBytes;
        visit(swizzled(address, lineBytes), k, across);
      }
  }

  uint32_t start, leadingOffset, strideOffset, lineBytes;
  Format format;
  bool transposed;
  int first, count;
};

uint64_t descriptorAt(const WarpOperands &lanes, int index) {
  const auto descriptor = lanes[0].get<uint64_t>(index);
  for (const Operands &lane : lanes)
    if (lane.get<uint64_t>(index) != descriptor)
      fault("its lanes give different descriptors");
  return descriptor;
}

} // namespace

/// Four lanes share a row, and take two columns each of every eight. Registers go through those two
/// columns, then the row eight below, then the next eight columns.
int TensorCore::Accumulator::placeOf(int lane, int index) const {
  return (lane / 4 + index / 2 % 2 * 8) * columns + index / 4 * 8 + lane % 4 * 2 + index % 2;
}

uint32_t TensorCore::claimAccumulator(const WgmmaForm &form, const WarpOperands &lanes) {
  const int registers = form.columns / 2;
  if (const auto first = lanes[0].get<Receipt>(0); form.accumulates && first.isValid()) {
    for (const Operands &lane : lanes)
      for (int index = 0; index < registers; ++index)
        if (lane.get(index) != std::bit_cast<uint32_t>(first) + index)
          fault("register {} of its accumulator was changed while in flight", index);
    if (accumulators[first.accumulator].columns != form.columns)
      fault("its accumulator is in flight with another shape");
    return first.accumulator;
  }

  const uint32_t number = claimed++ % accumulators.size();
  Accumulator &d = accumulators[number];
  if (d.unfinished > 0)
    fault("{} accumulators have been started with no wait", accumulators.size());
  d.columns = form.columns;
  d.sums.assign(kRows * form.columns, 0);
  for (int lane = 0; form.accumulates && lane < kWarpThreads; ++lane)
    for (int index = 0; index < registers; ++index)
      d.at(lane, index) = lanes[lane].get<float>(index);
  return number;
}

void TensorCore::issue(const WgmmaForm &form, const WarpOperands &lanes) {
  const uint32_t number = claimAccumulator(form, lanes);
  const int registers = form.columns / 2;
  Product product{.form = form, .d = &accumulators[number], .began = shared.now()};

  if (form.aInRegisters) {
    // Four lanes share 16 bytes of a row. Registers go to the row eight below, then on along both.
    const int inWord = form.depth / 8;
    product.a.resize(form.depth * kRows);
    for (int lane = 0; lane < kWarpThreads; ++lane)
      for (int word = 0; word < 4; ++word)
        for (int index = 0; index < inWord; ++index) {
          const int row = lane / 4 + word % 2 * 8, k = (word / 2 * 4 + lane % 4) * inWord + index;
          product.a[k * kRows + row] = form.a.itemOf(lanes[lane].at(registers + word), index);
        }
  } else {
    product.aDescriptor = descriptorAt(lanes, registers);
    SharedMatrix(product.aDescriptor, form.a, form.aTransposed, firstRow, kRows)
        .beginRead(shared, firstThread);
  }
  product.bDescriptor = descriptorAt(lanes, registers + (form.aInRegisters ? 4 : 1));
  SharedMatrix(product.bDescriptor, form.b, form.bTransposed, 0, form.columns)
      .beginRead(shared, firstThread);

  for (const Operands &lane : lanes)
    for (int index = 0; index < registers; ++index)
      lane.set(index, Receipt{.index = static_cast<uint32_t>(index), .accumulator = number});
  ++product.d->unfinished;
  open.push_back(std::move(product));
}

void TensorCore::commit() { committed.push_back(std::exchange(open, {})); }

void TensorCore::wait(uint64_t pending) {
  for (; committed.size() > pending; committed.pop_front())
    for (Product &product : committed.front())
      finish(product);
}

void TensorCore::finish(Product &product) const {
  const WgmmaForm &form = product.form;
  if (!form.aInRegisters)
    product.a = SharedMatrix(product.aDescriptor, form.a, form.aTransposed, firstRow, kRows)
                    .finishRead(shared, product.began);
  const Matrix b = SharedMatrix(product.bDescriptor, form.b, form.bTransposed, 0, form.columns)
                       .finishRead(shared, product.began);

  for (int row = 0; row < kRows; ++row)
    for (int k = 0; k < form.depth; ++k) {
      const float factor = product.a[k * kRows + row];
      for (int column = 0; column < form.columns; ++column)
        product.d->sums[row * form.columns + column] += factor * b[k * form.columns + column];
    }
  // Sums of fp8 products keep about 14 bits, so a kernel that lets them run on drifts.
  if (form.a.bytes() == 1)
    for (float &sum : product.d->sums)
      sum = std::bit_cast<float>(std::bit_cast<uint32_t>(sum) & ~0x3FFU);
  --product.d->unfinished;
}

uint32_t TensorCore::redeem(uint32_t bits, int lane) const {
  const auto receipt = std::bit_cast<Receipt>(bits);
  const Accumulator &d = accumulators[receipt.accumulator];
  if (!receipt.isValid() || d.unfinished > 0)
    return bits;
  return std::bit_cast<uint32_t>(d.sums.at(d.placeOf(lane, receipt.index)));
}

bool TensorCore::isIdle() const {
  return std::ranges::all_of(accumulators, [](const Accumulator &d) { return d.unfinished == 0; });
}

} // namespace kiln::simulator
