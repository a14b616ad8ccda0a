#include "compiler/Lockstep/Passes.h"
#include "compiler/Transforms/Tickets.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lockstep {

#define GEN_PASS_DEF_DRAWTICKETS
#include "compiler/Lockstep/Passes.h.inc"

namespace {

void draw(tile::TicketsOp tickets) {
  auto skips = collect<tile::SkipTicketUnlessOp>(tickets);
  for (tile::SkipTicketUnlessOp skip : llvm::reverse(skips)) {
    guardTheRest(skip, skip.getNeeded());
    skip.erase();
  }
  drawInALoop(tickets);
}

struct DrawTickets : impl::DrawTicketsBase<DrawTickets> {
  void runOnOperation() override { llvm::for_each(collect<tile::TicketsOp>(getOperation()), draw); }
};

} // namespace
} // namespace kiln::lockstep
