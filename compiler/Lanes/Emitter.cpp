#include "compiler/Lanes/Emitter.h"

#include "compiler/Support/Walks.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lanes {

static Int sharedMemoryOf(ImplicitLocOpBuilder &b, ModuleOp module) {
  constexpr StringLiteral kName = "kiln$shared";
  constexpr int kAlignment = 1024; // The period of the widest swizzle.
  auto memory = module.lookupSymbol<LLVM::GlobalOp>(kName);
  if (!memory) {
    auto top = ImplicitLocOpBuilder::atBlockBegin(module.getLoc(), module.getBody());
    memory = LLVM::GlobalOp::create(top, LLVM::LLVMArrayType::get(b.getI8Type(), 0),
                                    /*isConstant=*/false, LLVM::Linkage::External, kName,
                                    Attribute(), kAlignment, kSharedSpace);
  }
  return {b, LLVM::PtrToIntOp::create(b, b.getI32Type(), LLVM::AddressOfOp::create(b, memory))};
}

Emitter::Emitter(Machine &machine, func::FuncOp kernel, int otherWarps)
    : machine(machine), b(machine.b), kernel(kernel),
      function(machine.beginKernel(kernel.getName())), launch(describeKernel(kernel)),
      arguments(b, function.getArgument(0), kGlobalSpace), warpgroups(warpgroupsOf(kernel)),
      crew(tile::crewOf(kernel)), drawsFirstTicket(holds<tile::AddInOrderOp, PourOp>(kernel)),
      sharedBase(sharedMemoryOf(b, kernel->getParentOfType<ModuleOp>())),
      lane(machine.thread() % machine.lanes),
      warp(crew > 1 ? constant(0)
                    : machine.uniform(machine.thread() / machine.lanes) - otherWarps) {
  launch.threads = crew * workers() + otherWarps * machine.lanes;
  launch.sharedBytes = countOf(kernel, kSharedBytesAttr);
  if (kernel->hasAttr(kStridedTicketsAttr) && !drawsFirstTicket)
    launch.ticketCounterOffset = -1;
  for (BlockArgument argument : kernel.getArguments())
    if (!isa<tile::ViewType>(argument.getType()))
      define(argument, arguments.scalar(parameterOf(argument), argument.getType()));
}

void Emitter::finish() {
  LLVM::ReturnOp::create(b, ValueRange());
  machine.endKernel(function, launch.threads, launch.argumentBytes);
  recordLaunch(function, launch);
  kernel.erase();
}

Parameter &Emitter::parameterOf(Value argument) {
  return launch.parameters[cast<BlockArgument>(argument).getArgNumber()];
}

Int Emitter::digitOf(Digit digit) const {
  if (!digit.picksWarp())
    return lane / digit.threadStride % digit.size;
  Int count = warp / (digit.threadStride / machine.lanes);
  bool isTop = digit.threadStride * digit.size == workers();
  return isTop ? count : count % digit.size;
}

Int Emitter::firstPosition(SpreadAttr spread) const {
  Int position = constant(0);
  for (auto [index, digit] : llvm::enumerate(spread.getDigits()))
    if (!digit.picksRegister())
      position = position + digitOf(digit) * spread.weightOf(index);
  return position;
}

SmallVector<Int> Emitter::positions(SpreadAttr spread) const {
  Int first = firstPosition(spread);
  return llvm::map_to_vector(spread.registerOffsets(), [&](int offset) { return first + offset; });
}

SmallVector<std::pair<Int, Int>> Emitter::placesRead(ReadOp read) const {
  auto along = [&](int axis) {
    SmallVector<Int> all = positions(spreadOf(read.getType(), axis));
    if (std::optional<ArrayRef<int32_t>> origin = read.getOrigin())
      for (Int &position : all)
        position = (position + (*origin)[axis]) % tileOf(read.getSource()).getDimSize(axis);
    return all;
  };
  SmallVector<Int> rows = along(0), columns = along(1);
  SmallVector<std::pair<Int, Int>> places;
  for (Int row : rows)
    for (Int column : columns)
      places.push_back(read.getTransposed() ? std::pair(column, row) : std::pair(row, column));
  return places;
}

Int Emitter::holdsFirstCopy(ArrayRef<SpreadAttr> spreads) const {
  Int first = constant(0);
  int holders = 1;
  for (SpreadAttr spread : spreads)
    for (Digit digit : spread.getDigits())
      if (!digit.picksRegister()) {
        first = first + digitOf(digit) * digit.threadStride;
        holders *= digit.size;
      }
  if (holders == workers())
    return {b, 1, 1};
  return first.equals(warp * machine.lanes + lane);
}

void Emitter::lowerBlock(Block &block) {
  for (Operation &op : block.without_terminator()) {
    b.setLoc(op.getLoc());
    lowerOp(&op);
  }
}

void Emitter::lowerOp(Operation *op) {
  auto byOverload = [&](auto typed) { lower(*this, typed); };
  TypeSwitch<Operation *>(op)
      .Case<arith::ConstantOp, ub::PoisonOp, arith::AndIOp, arith::CmpIOp, arith::BitcastOp,
            tile::RoundToByteOp>(byOverload)
      .Case<scf::ForOp, scf::IfOp, scf::WhileOp>(byOverload)
      .Case<tile::ArangeOp, tile::SplatOp, tile::ExpandOp, tile::BroadcastOp, tile::WindowOp,
            tile::ReduceOp, tile::TotalOp, tile::ScanOp, tile::AnyRowOp, tile::ExtentOp,
            tile::LoadOp, tile::StoreOp, FoldOp>(byOverload)
      .Default([&](Operation *) { lowerElementwise(*this, op); });
}

} // namespace kiln::lanes
