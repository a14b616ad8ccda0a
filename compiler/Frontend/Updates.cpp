#include "compiler/Frontend/Updates.h"

#include "compiler/Dialect/Tile/Tile.h"
#include "compiler/Frontend/Mistake.h"
#include "compiler/Support/Walks.h"

using namespace mlir;

namespace kiln::frontend {

/// Whether only the last to arrive somewhere gets here. It is meant to see what others stored.
static bool followsArrival(Operation *op) {
  for (Region *region = op->getParentRegion(); region; region = region->getParentRegion())
    if (auto branch = dyn_cast<scf::IfOp>(region->getParentOp());
        branch && region == &branch.getThenRegion() &&
        branch.getCondition().getDefiningOp<tile::ArriveOp>())
      return true;
  return false;
}

static bool mayFollow(Operation *later, Operation *earlier) {
  for (Operation *outer = earlier; outer->getBlock(); outer = outer->getParentOp())
    if (Operation *peer = outer->getBlock()->findAncestorOpInBlock(*later))
      return outer->isBeforeInBlock(peer);
  return false;
}

/// Whether anything that `op` takes may change from one iteration of `loop` to the next.
static bool variesIn(Operation *op, Operation *loop) {
  SetVector<Value> inputs(llvm::from_range, op->getOperands());
  for (size_t next = 0; next < inputs.size(); ++next) {
    Value input = inputs[next];
    if (!loop->isAncestor(input.getParentBlock()->getParentOp()))
      continue;
    Operation *step = input.getDefiningOp();
    if (!step || step->getNumRegions() > 0)
      return true;
    inputs.insert_range(step->getOperands());
  }
  return false;
}

/// Why `load` cannot be sure to read what its view held before `write`; otherwise "".
static StringRef obstacle(tile::LoadOp load, Operation *write, func::FuncOp kernel) {
  if (isa<tile::ArriveOp>(write))
    return "if it counts arrivals";
  if (isa<tile::AddInOrderOp>(write))
    return "if 'add_in_order' takes it";
  if (tile::crewOf(kernel) > 1)
    return "by a crew, except under 'if arrive(...)'";
  if (!load->getParentOfType<tile::TicketsOp>())
    return "outside the loop over tickets";
  if (mayFollow(load, write))
    return "after that, except under 'if arrive(...)'; keep the tile in a variable";
  if (!tile::isTile(load))
    return "as a scalar; load a tile of one element";
  for (auto loop = load->getParentOfType<scf::ForOp>(); loop;
       loop = loop->getParentOfType<scf::ForOp>())
    if (loop->isAncestor(write) && !variesIn(load, loop))
      return "at the same place in each iteration; carry the tile in a variable";
  return "";
}

void pinUpdates(func::FuncOp kernel) {
  for (auto load : kiln::collect<tile::LoadOp>(kernel)) {
    if (followsArrival(load) &&
        llvm::none_of(load.getView().getUsers(), llvm::IsaPred<tile::AddInOrderOp>))
      continue;
    const unsigned place = cast<BlockArgument>(load.getView()).getArgNumber();
    for (Operation *write : load.getView().getUsers()) {
      if (!tile::isWrite(write))
        continue;
      if (StringRef why = obstacle(load, write, kernel); !why.empty())
        throw Mistake(load.getLoc(), "the kernel writes '{0}', so it cannot be read {1}",
                      kernel.getArgAttrOfType<StringAttr>(place, tile::kNameAttr).getValue(), why)
            .withNote(write->getLoc(), "it is written here");
      kernel.setArgAttr(place, tile::kUpdatedAttr, UnitAttr::get(kernel.getContext()));
    }
    if (!kernel.getArgAttr(place, tile::kUpdatedAttr))
      continue;
    ImplicitLocOpBuilder b(load.getLoc(), load->getNextNode());
    auto pin = tile::PinOp::create(b, load.getType(), load);
    load.getResult().replaceAllUsesExcept(pin, pin);
  }
}

} // namespace kiln::frontend
