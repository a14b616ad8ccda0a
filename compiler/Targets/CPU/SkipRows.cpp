#include "compiler/Support/Walks.h"
#include "compiler/Targets/CPU/Passes.h"
#include "mlir/IR/Iterators.h"

using namespace mlir;

namespace kiln::cpu {

#define GEN_PASS_DEF_SKIPROWS
#include "compiler/Targets/CPU/Passes.h.inc"

namespace {

/// Whether each row of the user's result takes only that row of this operand. The rows of a vector
/// are its elements.
bool keepsRows(OpOperand &use) {
  return TypeSwitch<Operation *, bool>(use.getOwner())
      .Case([&](DotOp dot) { return &use != &dot.getRhsMutable(); })
      .Case<tile::ReduceOp, tile::ExpandOp, PairsOp>([](auto op) { return op.getAxis() == 1; })
      .Case([](tile::BroadcastOp op) { return op.getSource().getType().getDimSize(0) > 1; })
      .Case([](ReadOp) { return true; })
      .Default(use.getOwner()->hasTrait<OpTrait::Elementwise>());
}

class RowSkipper {
public:
  RowSkipper(tile::ShownRowsOp shown, scf::ForOp loop)
      : shown(shown), loop(loop), b(shown.getLoc(), shown) {}

  /// Users come first, so each op knows what is wanted of it.
  void run() {
    loop->walk<WalkOrder::PreOrder, ReverseIterator>([&](Operation *op) {
      if (auto write = dyn_cast<WriteOp>(op); write && isPartial(write))
        writes.insert(write);
      for (Value result : op->getResults())
        if (llvm::all_of(result.getUses(), [&](OpOperand &use) { return needsOnlyShown(use); }))
          partial.insert(result);
    });

    for (auto any : collect<tile::AnyRowOp>(loop))
      if (decidesOnlyShown(any))
        keepHidden(any.getRowsMutable(), nullptr);
    for (WriteOp write : writes) {
      if (isCarried(write.getBuffer()) && tile::typeOf(write.getTile()).getRank() == 1)
        keepHidden(write.getTileMutable(), write.getBuffer());
      else
        write.getRowsMutable().assign({shown.getFirst(), shown.getEnd()});
    }
  }

private:
  bool isAsTall(Value tile) {
    return std::cmp_equal(tile::typeOf(tile).getDimSize(0), shown.getHeight());
  }

  bool isCarried(Value buffer) { return llvm::is_contained(loop.getInits(), buffer); }

  bool isPartial(WriteOp write) {
    Value buffer = write.getBuffer();
    auto allows = [&](OpOperand &use) { return use.getOwner() == write || needsOnlyShown(use); };
    return isAsTall(write.getTile()) &&
           (isCarried(buffer) || llvm::all_of(buffer.getUses(), allows));
  }

  bool decidesOnlyShown(tile::AnyRowOp any) {
    auto isPartial = [&](Value result) { return partial.contains(result); };
    return isAsTall(any.getRows()) && llvm::all_of(any->getUsers(), [&](Operation *user) {
             return isa<scf::IfOp>(user) && llvm::all_of(user->getResults(), isPartial);
           });
  }

  bool needsOnlyShown(OpOperand &use) {
    Operation *user = use.getOwner(), *parent = user->getParentOp();
    if (auto write = dyn_cast<WriteOp>(user))
      return writes.contains(write);
    if (auto any = dyn_cast<tile::AnyRowOp>(user))
      return decidesOnlyShown(any);
    if (isa<scf::YieldOp>(user) && isa<scf::IfOp>(parent))
      return partial.contains(parent->getResult(use.getOperandNumber()));
    return keepsRows(use) && partial.contains(user->getResult(0));
  }

  /// Has the hidden elements of a vector be those in `buffer`, or zeros if there is none.
  void keepHidden(OpOperand &vector, Value buffer) {
    b.setInsertionPoint(vector.getOwner());
    RankedTensorType type = tile::typeOf(vector.get()), indices = type.clone(b.getI32Type());
    auto compare = [&](arith::CmpIPredicate predicate, Value bound) -> Value {
      Value rows = tile::ArangeOp::create(b, indices);
      return arith::CmpIOp::create(b, predicate, rows, tile::SplatOp::create(b, indices, bound));
    };
    Value hasBegun = compare(arith::CmpIPredicate::sge, shown.getFirst());
    Value isShown =
        arith::AndIOp::create(b, hasBegun, compare(arith::CmpIPredicate::slt, shown.getEnd()));
    Value hidden = buffer ? Value(ReadOp::create(b, type, buffer))
                          : arith::ConstantOp::create(b, b.getZeroAttr(type));
    vector.set(arith::SelectOp::create(b, isShown, vector.get(), hidden));
  }

  tile::ShownRowsOp shown;
  scf::ForOp loop;
  ImplicitLocOpBuilder b;
  DenseSet<Value> partial; ///< Tiles and buffers of which only the shown rows are needed.
  SetVector<WriteOp> writes;
};

struct SkipRows : impl::SkipRowsBase<SkipRows> {
  void runOnOperation() override {
    for (auto shown : collect<tile::ShownRowsOp>(getOperation())) {
      if (scf::ForOp loop = scf::getForInductionVarOwner(shown.getIteration()))
        RowSkipper(shown, loop).run();
      shown.erase();
    }
  }
};

} // namespace
} // namespace kiln::cpu
