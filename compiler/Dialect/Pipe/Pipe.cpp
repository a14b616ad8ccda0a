#include "compiler/Dialect/Pipe/Pipe.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln::pipe;

#include "compiler/Dialect/Pipe/PipeDialect.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/Dialect/Pipe/PipeAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "compiler/Dialect/Pipe/PipeTypes.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/Dialect/Pipe/PipeOps.cpp.inc"

void PipeDialect::initialize() {
  addAttributes<SpreadAttr>();
  addTypes<
#define GET_TYPEDEF_LIST
#include "compiler/Dialect/Pipe/PipeTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "compiler/Dialect/Pipe/PipeOps.cpp.inc"
      >();
}

RankedTensorType kiln::pipe::tileOf(Value value) {
  return TypeSwitch<Type, RankedTensorType>(value.getType())
      .Case<RingType, SlotType, SharedType, PendingType>([](auto type) { return type.getTile(); })
      .Default([](Type type) { return cast<RankedTensorType>(type); });
}

Attribute kiln::pipe::scheduled(Value view, StringRef name) {
  auto argument = cast<BlockArgument>(view);
  return cast<FunctionOpInterface>(argument.getOwner()->getParentOp())
      .getArgAttr(argument.getArgNumber(), name);
}

MmaOp AwaitOp::getMma() { return getPending().getDefiningOp<MmaOp>(); }
