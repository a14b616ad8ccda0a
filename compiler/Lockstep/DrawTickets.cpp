#include "compiler/Lockstep/Passes.h"
#include "compiler/Transforms/Tickets.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln::lockstep {

#define GEN_PASS_DEF_DRAWTICKETS
#include "compiler/Lockstep/Passes.h.inc"

namespace {

struct DrawTickets : impl::DrawTicketsBase<DrawTickets> {
  void runOnOperation() override {
    for (auto tickets : collect<tile::TicketsOp>(getOperation())) {
      branchOverSkips(tickets);
      drawInALoop(tickets);
    }
  }
};

} // namespace
} // namespace kiln::lockstep
