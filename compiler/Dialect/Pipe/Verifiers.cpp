// What each op needs beyond its types and its role, which PipeOps.td states.

#include "compiler/Dialect/Pipe/Pipe.h"

using namespace mlir;

namespace kiln::pipe {

LogicalResult OwnRowsOp::verify() {
  return getRows() > 0 ? success() : emitOpError("needs a tile with rows");
}

//===- Mailboxes ----------------------------------------------------------------------------===//

static LogicalResult verifyMessage(Operation *op, Value mailbox, size_t length) {
  if (auto declared = mailbox.getDefiningOp<MailboxOp>(); declared && length > declared.getLength())
    return op->emitOpError("has a message of ")
           << length << " scalars, for a mailbox of " << declared.getLength();
  return success();
}

LogicalResult SendOp::verify() { return verifyMessage(*this, getMailbox(), getMessage().size()); }

LogicalResult ReceiveOp::verify() { return verifyMessage(*this, getMailbox(), getNumResults()); }

LogicalResult RecallOp::verify() { return verifyMessage(*this, getMailbox(), getNumResults()); }

LogicalResult ReplyOp::verify() {
  return getMailbox() != getTo() ? success() : emitOpError("needs a mailbox of its own");
}

//===- Rings --------------------------------------------------------------------------------===//

LogicalResult RingOp::verify() {
  if (getDepth() == 0)
    return emitOpError("needs at least one slot");
  if (getOnes() >= tileOf(*this).getDimSize(0))
    return emitOpError("needs more rows than ones");
  if (getStaging() && tileOf(getStaging()).getNumElements() != filledTileOf(*this).getNumElements())
    return emitOpError("needs as many elements as its staging ring");
  return success();
}

static LogicalResult verifyLoadInto(Operation *op, Value ring, const tile::Access &access) {
  auto declared = ring.getDefiningOp<RingOp>();
  if (!declared)
    return success();
  Value landing = declared.getStaging() ? declared.getStaging() : ring;
  return tile::verifyPlace(op, access, filledTileOf(landing).getShape());
}

LogicalResult FetchOp::verify() {
  return verifyLoadInto(*this, getRing(), tile::Access::of(*this));
}

LogicalResult FillOp::verify() { return verifyLoadInto(*this, getRing(), tile::Access::of(*this)); }

LogicalResult PourOp::verify() {
  return success(
      succeeded(tile::verifyCounter(*this, tile::Access::ofCounter(*this))) &&
      succeeded(tile::verifyPlace(*this, tile::Access::of(*this), tileOf(getRing()).getShape())));
}

LogicalResult RelayOp::verify() {
  if (auto ring = getRing().getDefiningOp<RingOp>(); !ring || !ring.getStaging())
    return emitOpError("needs a ring that has a staging ring");
  return getPart() < kRelayParts ? success() : emitOpError("has only ") << kRelayParts << " parts";
}

//===- Between registers and shared memory --------------------------------------------------===//

static SmallVector<int64_t> shapeOf(Value holder, bool transposed = false) {
  ArrayRef<int64_t> shape = tileOf(holder).getShape();
  return transposed ? llvm::to_vector(llvm::reverse(shape)) : llvm::to_vector(shape);
}

static LogicalResult verifyResult(Operation *op, ArrayRef<int64_t> shape, Type element) {
  RankedTensorType result = tileOf(op->getResult(0));
  if (result.getShape() == shape && result.getElementType() == element)
    return success();
  return op->emitOpError("must give a tile of shape ") << shape << " in " << element;
}

LogicalResult ShareOp::verify() {
  return verifyResult(*this, shapeOf(getSource()), tileOf(getSource()).getElementType());
}

LogicalResult ReadOp::verify() {
  return verifyResult(*this, getOrigin() ? shapeOf(*this) : shapeOf(getSource(), getTransposed()),
                      tileOf(getSource()).getElementType());
}

LogicalResult PutOp::verify() {
  return tileOf(getSource()).dropEncoding() == tileOf(getRing())
             ? success()
             : emitOpError("needs its ring's tile");
}

LogicalResult PeekOp::verify() {
  return tileOf(getSlot()) == RankedTensorType::get(1, getType())
             ? success()
             : emitOpError("must give its slot's only element");
}

LogicalResult BulkStoreOp::verify() {
  return tile::verifyAccess(*this, tile::Access::of(*this), getValue());
}

LogicalResult FoldOp::verify() {
  SmallVector<int64_t> from = shapeOf(getSource()), to = shapeOf(*this);
  const uint32_t axis = getAxis();
  if (axis > 1 || from[axis] % to[axis] != 0 || from[1 - axis] != to[1 - axis])
    return emitOpError("must shorten only its axis, by a whole factor");
  return success();
}

//===- Dots ---------------------------------------------------------------------------------===//

LogicalResult MmaOp::verify() {
  SmallVector<int64_t> lhs = shapeOf(getLhs(), getLhsTransposed()),
                       rhs = shapeOf(getRhs(), getRhsTransposed()), result = shapeOf(*this);
  if (!tile::canMultiply(tileOf(getLhs()).getElementType(), tileOf(getRhs()).getElementType()))
    return emitOpError("needs operands of one element type, or two of fp8");
  if (lhs.size() != 2 || rhs.size() != 2 || result.size() != 2)
    return emitOpError("multiplies only matrices");
  if (lhs[1] != rhs[0])
    return emitOpError("multiplies ") << lhs[1] << " columns with " << rhs[0] << " rows";
  // The right operand's last columns may be its ring's ones.
  if (result[0] != lhs[0] || result[1] > rhs[1] || (getAcc() && shapeOf(getAcc()) != result))
    return emitOpError("must add to, and give, a tile of ") << lhs[0] << " by " << rhs[1];
  return success();
}

LogicalResult AwaitOp::verify() {
  if (!getMma() || getMma()->getBlock() != (*this)->getBlock())
    return emitOpError("must be in the block that started the dot");
  if (!getPromotion().empty() && getPromotion().size() != 2)
    return emitOpError("promotes with a factor and a total");
  if (getSums() && getMma().getAcc())
    return emitOpError("gives sums only of a dot that starts from zero");
  return success();
}

} // namespace kiln::pipe
