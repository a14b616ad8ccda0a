// RUN: kiln-opt %s --lockstep-draw-tickets | FileCheck %s

// A ticket that is skipped still draws the next.
// CHECK-LABEL: func.func @skipping
// CHECK:       %[[FIRST:.*]] = pipe.next_ticket
// CHECK:       scf.while (%{{.*}} = %[[FIRST]])
// CHECK:       ^bb0(%[[TICKET:.*]]: i32)
// CHECK:         scf.if
// CHECK-NEXT:      pipe.barrier
// CHECK-NEXT:    }
// CHECK-NEXT:    %[[NEXT:.*]] = pipe.next_ticket after %[[TICKET]]
// CHECK-NEXT:    scf.yield %[[NEXT]]
func.func @skipping(%n: i32) {
  tile.tickets %n {
  ^bb0(%ticket: i32):
    %needed = arith.cmpi ne, %ticket, %n : i32
    tile.skip_ticket_unless %needed
    pipe.barrier
  }
  return
}
