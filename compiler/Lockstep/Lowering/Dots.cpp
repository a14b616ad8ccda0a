// A dot, as steps of the target's matrix instruction.

#include "compiler/Lockstep/Lowering/Emitter.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lockstep {

static int stripsOf(const Emitter &e, MmaOp op) {
  return static_cast<int>(tileOf(op).getDimSize(0)) / (e.warpgroups * kWarpgroupRows);
}

Int Emitter::firstRow(MmaOp op) const {
  return warp / kWarpgroupWarps * (stripsOf(*this, op) * kWarpgroupRows) +
         warp % kWarpgroupWarps * kStripRows;
}

/// Each step of the right operand serves all of the warp's strips, and each step of the left one
/// all the columns.
void lower(Emitter &e, MmaOp op) {
  RankedTensorType lhs = tileOf(op.getLhs()), result = tileOf(op);
  int strips = stripsOf(e, op), columns = static_cast<int>(result.getDimSize(1));
  size_t rowLength = spreadOf(result, 1).registerOffsets().size();
  size_t rowsInStrip = spreadOf(result, 0).registerOffsets().size() / strips;
  size_t stepLength = rowLength * e.hardware.columnStep() / columns;
  Registers sums = op.getAcc() ? e.registers(op.getAcc())
                               : Registers(registersOf(result),
                                           arith::ConstantOp::create(e.b, e.b.getF32FloatAttr(0)));

  for (int depth = 0; depth < lhs.getDimSize(1); depth += e.hardware.depthStep(bytesOf(lhs))) {
    auto lefts = llvm::map_to_vector(llvm::seq(strips),
                                     [&](int strip) { return e.leftOperand(op, strip, depth); });
    for (int column = 0; column < columns; column += e.hardware.columnStep()) {
      Registers right = e.rightOperand(op, column, depth);
      for (auto [strip, left] : llvm::enumerate(lefts)) {
        auto places = llvm::map_to_vector(llvm::seq(rowsInStrip * stepLength), [&](size_t index) {
          return &sums[(strip * rowsInStrip + index / stepLength) * rowLength +
                       column * rowLength / columns + index % stepLength];
        });
        Registers before(llvm::make_pointee_range(places));
        for (auto [place, sum] : llvm::zip_equal(places, e.multiply(op, left, right, before)))
          *place = sum;
      }
    }
  }
  e.define(op, sums);
}

void lower(Emitter &e, AwaitOp op) { e.define(op.getResult(), e.registers(op.getPending())); }

} // namespace kiln::lockstep
