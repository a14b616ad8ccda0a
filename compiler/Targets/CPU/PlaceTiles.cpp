// Every buffer is written in one place and then only read, as an SSA value is, so an expression may
// be evaluated later than it is written down, and a branch yields an address instead of a copy.
// Only a loop's own buffers are written twice: before it, and at the very end of each iteration.

#include "compiler/Support/Walks.h"
#include "compiler/Targets/CPU/Passes.h"
#include "mlir/IR/Iterators.h"

using namespace mlir;

namespace kiln::cpu {

#define GEN_PASS_DEF_PLACETILES
#include "compiler/Targets/CPU/Passes.h.inc"

namespace {

bool makesTile(Operation *op) {
  return op->getNumRegions() == 0 && op->getNumResults() == 1 && tile::isTile(op->getResult(0));
}

/// Cheaper to make again at each use than to fetch.
bool isFree(Operation *op) {
  return isa<arith::ConstantOp, tile::ArangeOp, tile::SplatOp, tile::ExpandOp, tile::BroadcastOp>(
      op);
}

bool isElementwise(Operation *op) { return op->hasTrait<OpTrait::Elementwise>(); }

/// Whether `op` looks at each element of `tile` once, in step with its own loop nest.
bool streams(Operation *op, Value tile) {
  return TypeSwitch<Operation *, bool>(op)
      .Case<tile::LoadOp, tile::StoreOp>([&](auto access) {
        return access.getAxes().empty() || !llvm::is_contained(access.getPicks(), tile);
      })
      .Default(isElementwise(op) ||
               isa<PairsOp, tile::ReduceOp, tile::TotalOp, tile::AnyRowOp>(op));
}

Operation *enclosingLoop(Operation *op) {
  Operation *parent = op->getParentOp();
  return isa<scf::IfOp>(parent) ? enclosingLoop(parent) : parent;
}

/// For each op that is fused, the op in whose loop nest it is evaluated.
class Fusion {
public:
  explicit Fusion(func::FuncOp function) {
    function.walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
      if (makesTile(op) && isElementwise(op))
        fuseIfEvaluatedOnce(op);
      else if (makesTile(op) && isa<tile::LoadOp>(op))
        fuseIfConverted(op);
    });
  }

  bool isFused(Operation *op) const { return isFree(op) || hosts.contains(op); }

private:
  Operation *hostOf(Operation *op) const { return hosts.lookup_or(op, op); }

  void fuseIfEvaluatedOnce(Operation *op) {
    Operation *host = hostOf(*op->user_begin());
    auto isStreamedInHost = [&](Operation *user) {
      return streams(user, op->getResult(0)) && hostOf(user) == host;
    };
    if (llvm::all_of(op->getUsers(), isStreamedInHost) &&
        enclosingLoop(op) == enclosingLoop(host) && ++guests[host] <= kMostFused)
      hosts[op] = host;
  }

  /// A load stays where it is, lest it pass a store to the same memory. It can still share a loop
  /// with a cast that follows at once, as those of a dot's operands do.
  void fuseIfConverted(Operation *load) {
    Operation *next = load->getNextNode();
    if (isa_and_present<arith::ExtFOp, PairsOp>(next) && load->hasOneUse() &&
        *load->user_begin() == next && !isFused(next))
      hosts[load] = next;
  }

  /// A fused expression is later evaluated by recursion, which a longer chain would overflow.
  static constexpr int kMostFused = 500;

  DenseMap<Operation *, Operation *> hosts;
  DenseMap<Operation *, int> guests;
};

class Placer {
public:
  explicit Placer(MLIRContext *context)
      : b(UnknownLoc::get(context), context), pointer(LLVM::LLVMPointerType::get(context)) {}

  void keepInBuffer(Value tile) {
    moveAfter(tile);
    Value buffer = BufferOp::create(b, pointer, tile::typeOf(tile));
    auto write = WriteOp::create(b, tile, buffer);
    tile.replaceAllUsesExcept(ReadOp::create(b, tile.getType(), buffer), write);
  }

  void readOperandsFromBuffers(Operation *op) {
    moveBefore(op);
    for (OpOperand &operand : op->getOpOperands())
      if (Value tile = operand.get(); tile::isTile(tile) && !tile.getDefiningOp<ReadOp>())
        operand.set(ReadOp::create(b, tile.getType(), copyToNewBuffer(tile)));
  }

  /// Makes the results and block arguments of an `scf` op addresses.
  void receiveAddresses(Operation *op) {
    SmallVector<Value> received(op->getResults());
    for (Region &region : op->getRegions())
      llvm::append_range(received, region.getArguments());
    for (Value value : llvm::make_filter_range(received, tile::isTile)) {
      moveAfter(value);
      auto read = ReadOp::create(b, value.getType(), value);
      value.replaceAllUsesExcept(read, read);
      value.setType(pointer);
    }
  }

  void yieldAddresses(Operation *terminator) {
    moveBefore(terminator);
    for (OpOperand &operand : terminator->getOpOperands()) {
      if (auto read = operand.get().getDefiningOp<ReadOp>())
        operand.set(read.getBuffer());
      else if (tile::isTile(operand.get()))
        operand.set(copyToNewBuffer(operand.get()));
    }
  }

  void carryInBuffers(LoopLikeOpInterface loop, scf::YieldOp yield) {
    SmallVector<std::pair<Value, Value>> updates;
    for (auto [initial, next] : llvm::zip(loop.getInitsMutable(), yield->getOpOperands())) {
      if (!tile::isTile(initial.get()))
        continue;
      moveBefore(loop);
      Value carried = copyToNewBuffer(initial.get());
      // All next values are complete before any current one is overwritten, as `a, b = b, a` needs.
      moveBefore(yield);
      Value tile = next.get();
      auto read = tile.getDefiningOp<ReadOp>();
      if (!read || !read.getBuffer().getDefiningOp<BufferOp>())
        tile = ReadOp::create(b, tile.getType(), copyToNewBuffer(tile));
      updates.emplace_back(tile, carried);
      initial.set(carried);
      next.set(carried);
    }
    for (auto [tile, carried] : updates)
      WriteOp::create(b, tile, carried);
  }

private:
  Value copyToNewBuffer(Value tile) {
    Value buffer = BufferOp::create(b, pointer, tile::typeOf(tile));
    WriteOp::create(b, tile, buffer);
    return buffer;
  }

  void moveBefore(Operation *op) {
    b.setInsertionPoint(op);
    b.setLoc(op->getLoc());
  }

  void moveAfter(Value value) {
    b.setInsertionPointAfterValue(value);
    b.setLoc(value.getLoc());
  }

  ImplicitLocOpBuilder b;
  Type pointer;
};

struct PlaceTiles : impl::PlaceTilesBase<PlaceTiles> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    for (auto pin : collect<tile::PinOp>(function)) // From here on, loads stay where they are.
      supplant(pin, pin.getSource());
    eraseDeadOps(function);

    Fusion fusion(function);
    auto ops = collect<Operation *>(function);

    Placer placer(&getContext());
    for (Operation *op : ops) {
      if (isa<scf::ForOp, scf::IfOp, scf::WhileOp>(op))
        placer.receiveAddresses(op);
      else if (makesTile(op) && !fusion.isFused(op))
        placer.keepInBuffer(op->getResult(0));
    }
    for (Operation *op : ops) {
      auto loop = dyn_cast_if_present<LoopLikeOpInterface>(op->getParentOp());
      if (isa<DotOp, tile::TransposeOp, tile::WindowOp, tile::SayOp>(op))
        placer.readOperandsFromBuffers(op);
      else if (isa<scf::YieldOp>(op) && loop)
        placer.carryInBuffers(loop, cast<scf::YieldOp>(op));
      else if (isa<scf::YieldOp, scf::ConditionOp>(op))
        placer.yieldAddresses(op);
    }
  }
};

} // namespace
} // namespace kiln::cpu
