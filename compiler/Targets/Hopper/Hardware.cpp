#include "compiler/Targets/Hopper/Hardware.h"

#include <numeric>

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::hopper {

constexpr int kNarrowestPanel = 32;
constexpr int kWidestPanel = 128;
constexpr int kMaxBoxRows = 256;

Split::Split(Operation *kernel) {
  (kernel->hasAttr(kSplitColumnsAttr) ? across : down) = warpgroupsOf(kernel);
}

ArrayAttr fragmentPatterns(MLIRContext *context, Split split) {
  Digit stretchy{.size = Digit::kStretchy};
  SmallVector<Digit> rows{stretchy, {4, kWarpThreads}, {2}, {8, 4}}, columns{stretchy, {4, 1}, {2}};
  SmallVector<Digit> &cut = split.across > 1 ? columns : rows;
  cut.insert(cut.begin(), {split.down * split.across, kWarpgroupThreads});
  return ArrayAttr::get(context, {SpreadAttr::get(context, rows), SpreadAttr::get(context, columns),
                                  SpreadAttr::get(context, {stretchy, {kWarpThreads, 1}})});
}

int columnsAtOnce(Operation *kernel, int columns, bool isPromoted) {
  constexpr int kWidestPromotion = 128;
  auto given = kernel->getAttrOfType<IntegerAttr>(kPromotedColumnsAttr);
  int parts =
      llvm::divideCeilSigned(columns, given ? static_cast<int>(given.getInt()) : kWidestPromotion);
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
