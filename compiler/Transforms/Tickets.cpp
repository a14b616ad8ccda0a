#include "compiler/Transforms/Tickets.h"

#include "compiler/Support/Int.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln {

void guardTheRest(Operation *first, Value condition) {
  ImplicitLocOpBuilder b(first->getLoc(), first);
  Block *block = first->getBlock(), *then = scf::IfOp::create(b, condition).thenBlock();
  auto end = block->mightHaveTerminator() ? std::prev(block->end()) : block->end();
  then->getOperations().splice(then->begin(), block->getOperations(), first->getIterator(), end);
}

void branchOverSkips(tile::TicketsOp tickets) {
  auto skips = llvm::to_vector(tickets.getOps<tile::SkipTicketUnlessOp>());
  for (tile::SkipTicketUnlessOp skip : llvm::reverse(skips)) {
    guardTheRest(skip, skip.getNeeded());
    skip.erase();
  }
}

scf::WhileOp drawInALoop(tile::TicketsOp tickets) {
  ImplicitLocOpBuilder b(tickets.getLoc(), tickets);
  Int count = Int(b, tickets.getCount()).max(0);
  Value first = NextTicketOp::create(b, b.getI32Type(), Value());
  auto loop = scf::WhileOp::create(
      b, first.getType(), first,
      [&](OpBuilder &, Location, ValueRange ticket) {
        scf::ConditionOp::create(b, Int(b, ticket[0]).within(count), ticket);
      },
      nullptr);
  loop.getAfter().takeBody(tickets.getRegion());
  b.setInsertionPointToEnd(loop.getAfterBody());
  scf::YieldOp::create(
      b, NextTicketOp::create(b, b.getI32Type(), loop.getAfterArguments()[0]).getResult());
  tickets.erase();
  return loop;
}

int messagesIn(MailboxOp mailbox) {
  return llvm::any_of(mailbox->getUsers(), llvm::IsaPred<RecallOp>) ? 2 : 1;
}

} // namespace kiln
