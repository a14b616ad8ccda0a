// What the targets share in turning `tile.tickets` into a loop.
#pragma once

#include "compiler/Dialect/Pipe/Pipe.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace kiln {

/// Makes `first`, and all that follows it in a ticket's body, depend on `condition`.
void guardTheRest(mlir::Operation *first, mlir::Value condition);

/// Does that in place of each `tile.skip_ticket_unless`.
void branchOverSkips(tile::TicketsOp tickets);

/// Replaces `tickets` by a loop that draws the next one at the end of its body.
mlir::scf::WhileOp drawInALoop(tile::TicketsOp tickets);

/// How many tickets' messages a mailbox has room for.
int messagesIn(pipe::MailboxOp mailbox);

} // namespace kiln
