#include "compiler/Transforms/Feeder.h"

#include "compiler/Transforms/Derivations.h"
#include "compiler/Transforms/Divisors.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln {

bool hasPlainRows(RankedTensorType tile, const tile::Access &access) {
  int last = static_cast<int>(access.indices.size()) - 1;
  return tile.getRank() == 2 && tile.getElementType() == access.type().getElementType() &&
         llvm::is_contained(access.axes, last) && access.boundsOf(last).empty();
}

bool hasAlignedRows(RankedTensorType tile, const tile::Access &access) {
  if (access.type().getStrided() || !hasPlainRows(tile, access))
    return false;
  int64_t chunk = kChunkBytes / bytesOf(tile);
  return knownDivisor(access.indices.back(), chunk) == chunk;
}

int defaultWarpgroups(func::FuncOp kernel) {
  auto dots = collect<tile::DotOp>(kernel);
  for (int64_t count : {2, 3})
    if (llvm::all_of(dots, [&](tile::DotOp dot) {
          return dot.getType().getDimSize(0) % (count * kWarpgroupRows) == 0;
        }))
      return static_cast<int>(count);
  return 1;
}

Operand seeThroughTranspose(Value value) {
  auto transpose = value.getDefiningOp<tile::TransposeOp>();
  return transpose ? Operand{transpose.getSource(), true} : Operand{value, false};
}

void Feeder::prefetchTheRest() {
  Derivation picking; // Whoever fills a ring repeats these loads, and cannot read a ring.
  for (auto load : collect<tile::LoadOp>(kernel))
    picking.set_union(derivationOf(load.getPicks()).value_or(Derivation()));
  for (auto load : collect<tile::LoadOp>(kernel))
    if (!picking.contains(load))
      prefetch(load);
}

/// A dot that now reads a slot leaves behind the steps that led to it from the load.
static bool isStillRead(Operation *op) {
  return llvm::any_of(op->getUsers(), [](Operation *user) {
    return !isa<tile::TransposeOp, arith::ExtFOp, arith::TruncFOp>(user) || isStillRead(user);
  });
}

static bool isBesideDots(tile::LoadOp load) {
  return isa<scf::ForOp>(load->getParentOp()) && holds<MmaOp>(load->getParentOp());
}

/// Workers that loaded it themselves would wait for memory between one dot and the next.
static bool isStreamedVector(tile::LoadOp load, RankedTensorType type) {
  constexpr int kLongest = 256;
  return type.getRank() == 1 && type.getElementType().isF32() &&
         type.getNumElements() <= kLongest && isBesideDots(load);
}

void Feeder::prefetch(tile::LoadOp load) {
  auto type = dyn_cast<RankedTensorType>(load.getType());
  if (!type || !isStillRead(load))
    return;
  // Beside dots, a tile that is only wanted transposed is read from its slot that way.
  Operation *user = *load->user_begin();
  bool turns = load->hasOneUse() && isa<tile::TransposeOp>(user) && isBesideDots(load);
  Value wanted = (turns ? user : load)->getResult(0);
  bool takesRing = isStreamedVector(load, type)
                       ? load.getPicks().empty() || asFetchable(load)
                       : prefersRing(load, tile::typeOf(wanted)) && asFetchable(load);
  if (!takesRing)
    return;
  Value slot = places.lookup(load);
  if (!slot)
    slot = fetch(load, addRing(load, type, scheduledDepth(load)));
  ImplicitLocOpBuilder b(load.getLoc(), load);
  wanted.replaceAllUsesWith(ReadOp::create(b, wanted.getType(), slot, turns, /*origin=*/nullptr));
}

tile::LoadOp Feeder::asFetchable(Value value) const {
  RankedTensorType type = tile::typeOf(value);
  if (auto rounded = value.getDefiningOp<arith::TruncFOp>(); rounded && !tile::isFp8(type))
    value = rounded.getIn();
  auto load = value.getDefiningOp<tile::LoadOp>();
  bool can = load && tile::Access::of(load).pickedRank() <= 1 && derivationOf(load.getPicks()) &&
             canFetch(load, type);
  return can ? load : nullptr;
}

Value Feeder::inShared(Value value) {
  Value &placed = places[value];
  if (placed)
    return placed;

  if (tile::LoadOp load = asFetchable(value))
    return placed = fetch(load, addRing(load, tile::typeOf(value), scheduledDepth(load)));
  ImplicitLocOpBuilder b(value.getLoc(), value.getContext());
  b.setInsertionPointAfterValue(value);
  auto type = SharedType::get(b.getContext(), tile::typeOf(value));
  return placed = ShareOp::create(b, type, value, nullptr);
}

RingOp Feeder::addRing(tile::LoadOp load, RankedTensorType type, IntegerAttr depth, Value staging) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(load.getLoc(), &kernel.front());
  if (staging)
    b.setInsertionPointAfterValue(staging);
  return RingOp::create(b, type, depth, staging);
}

Value Feeder::fetch(tile::LoadOp load, Value ring) {
  ImplicitLocOpBuilder b(load.getLoc(), load);
  auto access = tile::Access::of(load);
  Value staging = ring.getDefiningOp<RingOp>().getStaging();
  return access.create<FetchOp>(b, b.getType<SlotType>(tileOf(ring)), ring,
                                isBulk(filledTileOf(staging ? staging : ring), access));
}

MmaOp Feeder::start(tile::DotOp dot, Operand lhs, Operand rhs) {
  ImplicitLocOpBuilder b(dot.getLoc(), dot);
  return MmaOp::create(b, PendingType::get(b.getContext(), dot.getType()), lhs.tile, rhs.tile,
                       dot.getAcc(), lhs.transposed, rhs.transposed, dot.getStage());
}

} // namespace kiln
