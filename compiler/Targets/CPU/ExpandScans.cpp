#include "compiler/Targets/CPU/Passes.h"

using namespace mlir;

namespace kiln::cpu {

#define GEN_PASS_DEF_EXPANDSCANS
#include "compiler/Targets/CPU/Passes.h.inc"

namespace {

void sumTriangle(tile::ScanOp scan) {
  ImplicitLocOpBuilder b(scan.getLoc(), scan);
  int64_t size = scan.getType().getDimSize(0);
  auto repeated = [&](Value vector, uint32_t axis) -> Value {
    RankedTensorType type = tile::typeOf(vector);
    Type line = type.clone({axis == 0 ? 1 : size, axis == 0 ? size : 1});
    return tile::BroadcastOp::create(b, type.clone({size, size}),
                                     tile::ExpandOp::create(b, line, vector, axis));
  };
  Value places = tile::ArangeOp::create(b, scan.getType().clone(b.getI32Type()));
  Value counts = arith::CmpIOp::create(
      b, scan.getReverse() ? arith::CmpIPredicate::sge : arith::CmpIPredicate::sle,
      repeated(places, 1), repeated(places, 0));
  Value terms = repeated(scan.getSource(), 1);
  terms = arith::SelectOp::create(b, counts, terms,
                                  arith::ConstantOp::create(b, b.getZeroAttr(terms.getType())));
  scan.replaceAllUsesWith(
      tile::ReduceOp::create(b, scan.getType(), tile::Combiner::Sum, terms, 0).getResult());
  scan.erase();
}

struct ExpandScans : impl::ExpandScansBase<ExpandScans> {
  void runOnOperation() override { getOperation().walk(sumTriangle); }
};

} // namespace
} // namespace kiln::cpu
