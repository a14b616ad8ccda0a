#include "compiler/Codegen/Arguments.h"
#include "compiler/Targets/CPU/Buffer.h"
#include "compiler/Targets/CPU/Host.h"
#include "compiler/Targets/CPU/Loops.h"
#include "compiler/Targets/CPU/Passes.h"
#include "compiler/Targets/CPU/Processor.h"
#include "compiler/Transforms/Tickets.h"

using namespace mlir;

namespace kiln::cpu {

#define GEN_PASS_DEF_BINDARGUMENTS
#include "compiler/Targets/CPU/Passes.h.inc"

namespace {

constexpr int kScratchAlignment = 64;

Value readParameter(ImplicitLocOpBuilder &b, const ArgumentReader &arguments,
                    const Parameter &parameter, Type type) {
  if (parameter.rank == 0)
    return arguments.scalar(parameter, type);
  Values extents, strides;
  for (int axis : llvm::seq(parameter.rank)) {
    extents.push_back(arguments.extent(parameter, axis));
    strides.push_back(arguments.stride(parameter, axis));
  }
  return ViewOp::create(b, type, arguments.data(parameter), extents, strides);
}

void drawTickets(tile::TicketsOp tickets, Value counter) {
  branchOverSkips(tickets);

  ImplicitLocOpBuilder b(tickets.getLoc(), tickets);
  // Each thread draws one ticket too many, which may pass 2^31, so the comparison is unsigned.
  Term count = Term(b, tickets.getCount()).apply<arith::MaxSIOp>(0);
  auto draw = [&](OpBuilder &, Location, ValueRange) {
    Term ticket(b, LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::add, counter, count.like(1),
                                             LLVM::AtomicOrdering::monotonic));
    scf::ConditionOp::create(b, ticket.isIndexBelow(count), ValueRange{ticket});
  };
  auto loop = scf::WhileOp::create(b, b.getI32Type(), {}, draw, nullptr);
  loop.getAfter().takeBody(tickets.getRegion());
  b.setInsertionPointToEnd(loop.getAfterBody());
  scf::YieldOp::create(b);
  tickets.erase();
}

/// Returns how many bytes the buffers take.
int64_t layOutBuffers(func::FuncOp function, Value scratch) {
  int lanes = Processor::of(function).lanes;
  int64_t offset = 0;
  function.walk([&](BufferOp buffer) {
    ImplicitLocOpBuilder b(buffer.getLoc(), buffer);
    buffer.replaceAllUsesWith(advance(scratch, position(b, offset), b.getI8Type()));
    offset += static_cast<int64_t>(llvm::alignTo(
        Buffer::bytes(cast<RankedTensorType>(buffer.getTile()), lanes), kScratchAlignment));
    buffer.erase();
  });
  return offset;
}

struct BindArguments : impl::BindArgumentsBase<BindArguments> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    Kernel kernel = describeKernel(function);

    Block &entry = function.front();
    auto b = ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &entry);
    Type pointer = b.getType<LLVM::LLVMPointerType>();
    ArgumentReader arguments(b, entry.addArgument(pointer, b.getLoc()));
    Value scratch = entry.addArgument(pointer, b.getLoc());
    for (auto [parameter, old] : llvm::zip(kernel.parameters, entry.getArguments()))
      old.replaceAllUsesWith(readParameter(b, arguments, parameter, old.getType()));
    entry.eraseArguments(0, kernel.parameters.size());
    function.removeArgAttrsAttr();
    function.setType(b.getFunctionType(entry.getArgumentTypes(), {}));

    Value counter = arguments.ticketCounter(kernel);
    function.walk([&](tile::TicketsOp tickets) { drawTickets(tickets, counter); });
    callHost(function, counter);
    function.walk([](tile::ExtentOp extent) {
      extent.replaceAllUsesWith(
          extent.getView().getDefiningOp<ViewOp>().getExtents()[extent.getAxis()]);
      extent.erase();
    });
    kernel.sharedBytes = layOutBuffers(function, scratch);
    recordLaunch(function, kernel);
  }
};

} // namespace
} // namespace kiln::cpu
