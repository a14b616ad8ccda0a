#include "compiler/Targets/Hopper/Hardware.h"

#include <numeric>

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::hopper {

constexpr int kNarrowestPanel = 32;
constexpr int kWidestPanel = 128;
constexpr int kMaxBoxRows = 256;

Split::Split(Operation *kernel, bool ofLateWorkers) {
  if (ofLateWorkers)
    across = countOf(kernel, kLateWarpgroupsAttr);
  else
    (kernel->hasAttr(kSplitColumnsAttr) ? across : down) = warpgroupsOf(kernel);
}

RegisterBudget::RegisterBudget(Operation *kernel) {
  constexpr int kFile = 65536, kStep = 8, kMost = 256, kProducerRegisters = 32;
  const int early = warpgroupsOf(kernel), others = countOf(kernel, kLateWarpgroupsAttr);
  const int all = 1 + early + others;
  entry = kFile / (residentsOf(kernel) * all * kWarpgroupThreads) / kStep * kStep;
  if (entry == kMost) { // They all start with as many as a thread can have.
    producer = worker = late = entry;
    return;
  }
  int pool = entry * all - countOf(kernel, kProducerRegistersAttr, kProducerRegisters);
  late = countOf(kernel, kLateRegistersAttr, pool / (early + others) / kStep * kStep);
  worker = std::min((pool - late * others) / early / kStep * kStep, kMost);
  producer = entry * all - late * others - worker * early;
}

ArrayAttr fragmentPatterns(MLIRContext *context, Split split) {
  Digit stretchy{.size = Digit::kStretchy};
  SmallVector<Digit> rows{stretchy, {4, kWarpThreads}, {2}, {8, 4}}, columns{stretchy, {4, 1}, {2}};
  SmallVector<Digit> &cut = split.across > 1 ? columns : rows;
  cut.insert(cut.begin(), {split.warpgroups(), kWarpgroupThreads});
  return ArrayAttr::get(context, {SpreadAttr::get(context, rows), SpreadAttr::get(context, columns),
                                  SpreadAttr::get(context, {stretchy, {kWarpThreads, 1}})});
}

int columnsAtOnce(Operation *kernel, int columns, bool isPromoted) {
  constexpr int kWidestPromotion = 128;
  int parts =
      llvm::divideCeilSigned(columns, countOf(kernel, kPromotedColumnsAttr, kWidestPromotion));
  return isPromoted && columns % (parts * kMmaColumnStep) == 0 ? columns / parts : columns;
}

bool isWholeOperands(RankedTensorType tile, Split split) {
  return tile.getRank() == 2 && (tile.getElementTypeBitWidth() == 16 || tile::isFp8(tile)) &&
         tile.getDimSize(0) % kMmaRows == 0 && tile.getDimSize(0) / kMmaRows % split.down == 0 &&
         tile.getDimSize(1) % (int64_t{split.across} * mmaDepth(tile)) == 0;
}

bool canBulkCopy(RankedTensorType tile, const tile::Access &access) {
  return hasAlignedRows(tile, access) && SharedFormat(tile).rows <= kMaxBoxRows &&
         SharedFormat(tile).panelRowBytes % kNarrowestPanel == 0;
}

SharedFormat::SharedFormat(RankedTensorType tile)
    : rows(tile.getRank() == 2 ? static_cast<int>(tile.getDimSize(0)) : 1),
      columns(static_cast<int>(tile.getShape().back())), elementBytes(bytesOf(tile)),
      panelRowBytes(std::gcd(columns * elementBytes, kWidestPanel)) {
  if (panelRowBytes < kNarrowestPanel)
    panelRowBytes = columns * elementBytes;
}

int SharedFormat::offsetOfColumn(int column) const {
  return column / panelColumns() * panelBytes() + column % panelColumns() * elementBytes;
}

Int SharedFormat::offsetOf(Int row, Int column) const {
  Int offset = row * panelRowBytes + column % panelColumns() * elementBytes;
  if (panelRowBytes % kNarrowestPanel == 0)
    offset = offset ^ (offset / kWidestPanel % (panelRowBytes / kChunkBytes) * kChunkBytes);
  return column / panelColumns() * panelBytes() + offset;
}

Int SharedFormat::moved(Int address, int down, int across) const {
  int inPanel = across % panelColumns() * elementBytes;
  address = panelRowBytes % kNarrowestPanel == 0 ? address ^ inPanel : address + inPanel;
  return address + (offsetOfColumn(across) - inPanel + down * panelRowBytes);
}

} // namespace kiln::hopper
