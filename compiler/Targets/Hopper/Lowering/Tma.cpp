// Copies between views and shared memory, by the tensor memory accelerator wherever it can.

#include "compiler/Targets/Hopper/Lowering/Emitter.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::hopper {
namespace {

constexpr int kTensorMapBytes = 128;
constexpr int kTensorMapAlignment = 64;
constexpr int kRunRows = 16;
constexpr size_t kMostAxes = 5;

/// A tile's place in a view, from which TMA takes one panel of `format` at a time.
class Window {
public:
  Window(Emitter &e, const tile::Access &access, SharedFormat format, bool slides = false)
      : e(e), access(access), format(format),
        corner(llvm::map_to_vector(access.indices, [&](Value index) { return e.integer(index); })),
        tensorMap(e.arguments.addressOf(requestTensorMap(slides))) {}

  /// A map that slides shows one tile's height of the view, from any row. This puts its edge on
  /// the bound that cuts the tile, and says whether the other bound is then kept too.
  ///
  ///     view     |      [ slice       ]      |
  ///     map             |-----| |-----|
  ///     tiles         00|===|     |===|00
  Int slideToBounds() {
    int axis = access.axes[0];
    Int first = corner[axis], lower = e.integer(access.bounds[0]).max(0);
    Int last = e.integer(access.bounds[1]).max(0).min(e.extentOf(access.view, axis)) - format.rows;
    Int start = (first < lower).select(lower, first.min(last));
    corner[axis] = first - start;
    corner.insert(corner.begin(), start);
    return (first < lower).select(first <= last, start >= 0);
  }

  /// TMA counts axes from the innermost.
  Registers coordinatesAt(Int row, int column) const {
    SmallVector<Int> indices = corner;
    indices[access.axes[0]] = indices[access.axes[0]] + row;
    indices.back() = indices.back() + column;
    return {indices.rbegin(), indices.rend()};
  }

  /// TMA stops at the view's own ends, and knows of no bounds short of them.
  Int keepsWithinBounds(Int row) const {
    int axis = access.axes[0];
    if (access.bounds.empty())
      return {e.b, 1, 1};
    Int first = corner[axis] + row;
    Int lower = e.integer(access.bounds[0]), upper = e.integer(access.bounds[1]);
    return ((lower <= 0) | (lower <= first)) &
           ((upper >= e.extentOf(access.view, axis)) | (first <= upper.max(0) - format.rows));
  }

  /// TMA faults on a store that starts before the view, and clips one at the end of a row only to
  /// the next 16 bytes.
  Int canStore(Int row, int column, int columns) const {
    Registers start = coordinatesAt(row, column);
    Int width = e.extentOf(access.view, access.axes[1]);
    Int can = (width % (kChunkBytes / format.elementBytes)).equals(0) |
              (Int(e.b, start.front()) <= width - columns);
    for (Value index : start)
      can = can & (Int(e.b, index) >= 0);
    return can & keepsWithinBounds(row);
  }

  /// Whether every 16 picked rows follow one another, as those of a page do.
  Int picksRuns() const {
    Int broken(e.b, 0, 1);
    for (auto [axis, picks] : llvm::zip_equal(access.pickedAxes, access.picks))
      for (Value pick : e.registers(picks)) {
        Int first(e.b, readLane(e.b, pick, e.lane & kRunRows));
        broken = broken | !(axis == rowAxis() ? first + e.lane % kRunRows : first).equals(pick);
      }
    return !e.machine.anyLane(broken);
  }

  /// Picked rows must be runs. Each run's corner is shuffled when its turn comes: all of them would
  /// not fit in the uniform registers.
  void startLoad(Int address, Int barrier) const {
    emitIf(e, elect(e.b), [&] {
      NVVM::MBarrierArriveExpectTxOp::create(e.b, Type(), sharedPointer(e.b, barrier),
                                             e.constant(format.bytes()), NVVM::MemScopeKind::CTA,
                                             /*relaxed=*/false, Value());
      if (access.picks.empty())
        startPanels(corner, address, barrier);
    });
    e.machine.syncWarp();
    for (int row = 0; !access.picks.empty() && row < format.rows; row += kRunRows) {
      SmallVector<Int> first = corner;
      for (auto [axis, picks] : llvm::zip_equal(access.pickedAxes, access.picks))
        first[axis] = first[axis] + readLane(e.b, e.registers(picks)[row / kWarpThreads],
                                             e.constant(row % kWarpThreads));
      emitIf(e, elect(e.b),
             [&] { startPanels(first, address + row * format.panelRowBytes, barrier); });
      e.machine.syncWarp();
    }
  }

  void prefetch() const {
    emitIf(e, elect(e.b), [&] {
      for (int column = 0; column < format.columns; column += format.panelColumns())
        NVVM::CpAsyncBulkTensorPrefetchOp::create(e.b, tensorMap,
                                                  coordinatesAt(e.constant(0), column),
                                                  ValueRange(), NVVM::TMALoadMode::TILE, Value());
    });
    e.machine.syncWarp();
  }

  void startStore(Int row, int column, int columns, Int address, Int active,
                  bool adds = false) const {
    std::string text = llvm::formatv(
        "@$0 cp{}.async.bulk.tensor.{}d.global.shared::cta{}.bulk_group [$2, {}], [$1];",
        adds ? ".reduce" : "", corner.size(), adds ? ".add" : "", operandList(3, corner.size()));
    for (int panel = 0; panel < columns; panel += format.panelColumns()) {
      Registers reads{active, address + format.offsetOfColumn(panel), tensorMap};
      llvm::append_range(reads, coordinatesAt(row, column + panel));
      inlinePtx(e.b, text, {.reads = reads});
    }
    NVVM::CpAsyncBulkCommitGroupOp::create(e.b);
  }

private:
  int parameter() const {
    return static_cast<int>(cast<BlockArgument>(access.view).getArgNumber());
  }
  int rowAxis() const { return access.picks.empty() ? access.axes[0] : access.pickedAxes.back(); }

  void startPanels(ArrayRef<Int> first, Int address, Int barrier) const {
    auto inCluster = LLVM::LLVMPointerType::get(
        e.b.getContext(), static_cast<unsigned>(NVVM::NVVMMemorySpace::SharedCluster));
    Value policy = scheduled(access.view, kReadOnceAttr) ? evictFirst(e.b) : Value();
    for (int column = 0; column < format.columns; column += format.panelColumns()) {
      Value to =
          LLVM::IntToPtrOp::create(e.b, inCluster, Value(address + format.offsetOfColumn(column)));
      Registers coordinates(first.rbegin(), first.rend());
      coordinates[0] = first.back() + column;
      NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
          e.b, to, tensorMap, coordinates, sharedPointer(e.b, barrier), ValueRange(), Value(),
          policy, NVVM::TMALoadMode::TILE, /*isCTAOnly=*/false, nullptr, Value());
    }
  }

  /// Asks the launcher for a descriptor, and gives its place in the argument block.
  int requestTensorMap(bool slides) const {
    e.parameterOf(access.view).alignment = kChunkBytes;
    TensorMap map{.parameter = parameter(),
                  .box = std::vector(corner.size(), 1),
                  .swizzleBytes = format.panelRowBytes,
                  .slidingAxis = slides ? rowAxis() : -1};
    map.box[rowAxis()] = access.picks.empty() ? format.rows : kRunRows;
    map.box.back() = format.panelColumns();
    for (const TensorMap &known : e.launch.tensorMaps)
      if (known.parameter == map.parameter && known.box == map.box &&
          known.slidingAxis == map.slidingAxis)
        return known.offset;
    map.offset = reserveArgument(e.launch, kTensorMapBytes, kTensorMapAlignment);
    return e.launch.tensorMaps.emplace_back(map).offset;
  }

  Emitter &e;
  tile::Access access;
  SharedFormat format;
  SmallVector<Int> corner;
  Value tensorMap;
};

/// Finding the rows takes long, and so is done before `awaitRoom`.
void gather(Emitter &e, FillOp op, Int address, Int barrier, function_ref<void()> awaitRoom) {
  auto access = tile::Access::of(op);
  RankedTensorType tile = tileOf(op.getRing());
  auto byWarp = [&] {
    llvm::SaveAndRestore lane(e.lane, freshLane(e.b));
    startRowsIn(e, access, tile, address, barrier, awaitRoom);
    arrive(e.b, barrier);
  };
  // Rows that are picked once for a ticket are seldom runs.
  if (!op->getParentOfType<scf::ForOp>())
    return byWarp();
  Window from(e, access, SharedFormat(tile));
  auto byTma = [&] {
    awaitRoom();
    from.startLoad(address, barrier);
  };
  emitIf(e, from.picksRuns(), byTma, byWarp);
}

} // namespace

bool isStreamedGather(Operation *op) {
  auto fill = dyn_cast<FillOp>(op);
  return fill && fill.getBulk() && !fill.getPicks().empty();
}

void prefetch(Emitter &e, FillOp op) {
  if (op.getBulk() && op.getPicks().empty() && op.getBounds().empty())
    Window(e, tile::Access::of(op), SharedFormat(filledTileOf(op.getRing()))).prefetch();
}

void fillSlot(Emitter &e, FillOp op, Int address, Int barrier, function_ref<void()> awaitRoom) {
  auto access = tile::Access::of(op);
  RankedTensorType tile = filledTileOf(op.getRing());
  if (isStreamedGather(op))
    return gather(e, op, address, barrier, awaitRoom);

  awaitRoom();
  auto byWarp = [&] {
    llvm::SaveAndRestore lane(e.lane, freshLane(e.b));
    if (op.getBulk())
      copyRowsIn(e, access, tile, address);
    else
      (tile.getRank() == 2 ? copyElementsIn : copyVectorIn)(e, access, tile, address);
    arrive(e.b, barrier);
  };
  if (!op.getBulk())
    return byWarp();

  bool slides = !access.bounds.empty() && access.indices.size() < kMostAxes;
  Window from(e, access, SharedFormat(tile), slides);
  auto byTma = [&] { from.startLoad(address, barrier); };
  if (access.bounds.empty())
    return byTma();
  emitIf(e, slides ? from.slideToBounds() : from.keepsWithinBounds(e.constant(0)), byTma, byWarp);
}

void pourSlot(Emitter &e, PourOp op, Int address, function_ref<void()> release) {
  auto access = tile::Access::of(op);
  RankedTensorType tile = tileOf(op.getRing());
  const Int isFirst = e.integer(op.getPlace()).equals(0), top = e.constant(0);
  auto byWarp = [&] {
    addElementsOut(e, access, tile, address, isFirst);
    release();
  };
  if (!op.getBulk())
    return byWarp();

  const SharedFormat format(tile);
  Window to(e, access, format);
  auto byTma = [&] {
    fenceGlobalProxy(e.b);
    to.startStore(top, 0, format.columns, address, elect(e.b) & isFirst);
    to.startStore(top, 0, format.columns, address, elect(e.b) & !isFirst, /*adds=*/true);
    NVVM::CpAsyncBulkWaitGroupOp::create(e.b, 0, /*read=*/e.b.getUnitAttr());
    release();
    NVVM::CpAsyncBulkWaitGroupOp::create(e.b, 0, /*read=*/nullptr);
    fenceGlobalProxy(e.b);
  };
  emitIf(e, to.canStore(top, 0, format.columns), byTma, byWarp);
}

/// Each warp stages and stores its own rows, so no warp waits for another.
void lower(Emitter &e, BulkStoreOp op) {
  FreshThread thread(e);
  auto access = tile::Access::of(op);
  RankedTensorType tile = op.getValue().getType();
  SharedFormat staged(tile);
  int width = staged.columns, step = static_cast<int>(op.getColumnsAttr().getInt());
  staged.rows = kWarpRows;
  staged.columns = step;
  Int address = e.sharedAddress(op.getOffsetAttr()) + e.warp * staged.bytes();

  for (auto [strip, row] : llvm::enumerate(stripRows(e, tile))) {
    for (int column = 0; column < width; column += step) {
      staged.columns = std::min(step, width - column);
      NVVM::CpAsyncBulkWaitGroupOp::create(e.b, 0, /*read=*/e.b.getUnitAttr());
      e.machine.syncWarp();
      storeStrip(e, op.getValue(), static_cast<int>(strip),
                 llvm::seq(column, column + staged.columns), staged, address, e.constant(0),
                 e.constant(0));
      fenceAsyncProxy(e.b);
      e.machine.syncWarp();

      auto byWarp = [&] {
        SmallVector<Place> rows = locate(e, access, spreadOf(tile, 0));
        copyRowsOut(e, access, ArrayRef(rows).slice(2 * strip, 2), column, staged, address);
      };
      if (!access.picks.empty()) {
        byWarp();
        continue;
      }
      Window to(e, access, staged);
      Int byTma = to.canStore(row, column, staged.columns);
      to.startStore(row, column, staged.columns, address, elect(e.b) & byTma);
      e.machine.syncWarp();
      emitIf(e, !byTma, byWarp);
    }
  }
}

} // namespace kiln::hopper
