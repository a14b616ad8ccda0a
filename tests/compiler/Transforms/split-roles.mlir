// RUN: kiln-opt %s --split-roles --canonicalize | FileCheck %s
// RUN: sed '/^func.func @kernel/s/{$/attributes {pipe.ticket_lead = 0} {/' %s \
// RUN:   | kiln-opt --split-roles --canonicalize | FileCheck %s --check-prefix LATE

!half = tensor<64x64xf16>
!sums = tensor<64x64xf32>
!ring = !pipe.ring<!half>
!slot = !pipe.slot<!half>
!pending = !pipe.pending<!sums>
!view = !tile.view<f16, 2>

// CHECK:      %[[ONCE:.*]] = pipe.ring depth 1
// CHECK:      %[[OFTEN:.*]] = pipe.ring depth 2
// CHECK:      %[[MAILBOX:.*]] = pipe.mailbox 2
// CHECK:      %[[REPLIES:.*]] = pipe.mailbox 0

// CHECK:      pipe.role "dispatcher" {
// CHECK:        ^bb0(%[[TICKET:.*]]: i32):
// CHECK-NEXT:     %[[ROW:.*]] = arith.divsi %[[TICKET]]
// CHECK-NEXT:     pipe.drain %[[MAILBOX]]
// CHECK-NEXT:     pipe.send %[[MAILBOX]], %true, %[[ROW]]
// CHECK-NEXT:     pipe.fill %[[ONCE]]
// CHECK-NEXT:     pipe.receive %[[REPLIES]]
// CHECK-NEXT:     pipe.next_ticket after %[[TICKET]]
// CHECK:        pipe.drain %[[MAILBOX]]
// CHECK-NEXT:   pipe.send %[[MAILBOX]], %false

// CHECK:      pipe.role "loader" {
// CHECK:          pipe.receive %[[MAILBOX]] : i1, i32
// CHECK:        ^bb0(%[[ROW:.*]]: i32):
// CHECK-NEXT:     scf.for %[[I:[^ ]*]] = %{{.*}} to %[[ROW]] step %{{[^ ]*}} : i32 {
// CHECK-NEXT:       %[[LEFT:.*]] = arith.subi %[[ROW]], %[[I]]
// CHECK-NEXT:       %[[NEAR:.*]] = arith.cmpi sle, %[[LEFT]], %c4_i32
// CHECK-NEXT:       scf.if %[[NEAR]] {
// CHECK-NEXT:         pipe.reply %[[REPLIES]] to %[[MAILBOX]]
// CHECK-NEXT:       }
// CHECK-NEXT:       pipe.fill %[[OFTEN]]
// CHECK-NEXT:     }
// CHECK-NEXT:     pipe.reply %[[REPLIES]] to %[[MAILBOX]]

// CHECK:      pipe.role "workers" workers {
// CHECK:          pipe.receive %[[MAILBOX]] : i1, i32
// CHECK-NOT:      arith.divsi
// CHECK:          pipe.acquire %[[ONCE]]
// CHECK-NEXT:     scf.for
// CHECK-NEXT:       pipe.acquire %[[OFTEN]]
// CHECK:          tile.store
func.func @kernel(%v: !view, %out: !tile.view<f32, 2>, %n: i32) {
  %once = pipe.ring depth 1 : !ring
  %often = pipe.ring depth 2 : !ring
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zeros = arith.constant dense<0.0> : !sums
  tile.tickets %n {
  ^bb0(%ticket: i32):
    %row = arith.divsi %ticket, %n : i32
    %left = pipe.fetch %once, %v[%row, %c0] axes [0, 1] {bulk} : !view, !ring
    %0 = scf.for %i = %c0 to %row step %c1 iter_args(%acc = %zeros) -> !sums : i32 {
      %right = pipe.fetch %often, %v[%i, %c0] axes [0, 1] : !view, !ring
      %1 = pipe.mma %left, %right, %acc : !slot, !slot, !sums -> !pending
      %2 = pipe.await %1 : !pending
      scf.yield %2 : !sums
    }
    tile.store %0, %out[%row, %c0] axes [0, 1] : !sums, !tile.view<f32, 2>
  }
  return
}

// Each gather has a loader to itself, which makes its picks.
// CHECK-LABEL: func.func @gathers
// CHECK:      pipe.role "dispatcher" {
// CHECK:        %[[NEEDED:.*]] = arith.cmpi ne
// CHECK-NEXT:   scf.if %[[NEEDED]] {
// CHECK-NEXT:     pipe.drain
// CHECK-NEXT:     pipe.send
// CHECK-NEXT:     pipe.receive
// CHECK-NEXT:   }
// CHECK-NEXT:   pipe.next_ticket after
// CHECK:      pipe.role "loader" {
// CHECK:        %[[IDS:.*]] = tile.load
// CHECK-NEXT:   pipe.fill {{.*}} pick(%[[IDS]]
// CHECK-NOT:    pipe.fill
// CHECK:      pipe.role "loader" {
// CHECK:        tile.load
// CHECK-NEXT:   pipe.fill
// CHECK:      pipe.role "workers" workers {
// CHECK-NOT:    tile.load
func.func @gathers(%v: !view, %ids: !tile.view<i32, 1>, %out: !tile.view<f32, 2>, %n: i32) {
  %a = pipe.ring depth 2 : !ring
  %b = pipe.ring depth 2 : !ring
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.tickets %n {
  ^bb0(%ticket: i32):
    %needed = arith.cmpi ne, %ticket, %c1 : i32
    tile.skip_ticket_unless %needed
    scf.for %i = %c0 to %n step %c1 : i32 {
      %rows = tile.load %ids[%i] axes [0] : !tile.view<i32, 1> -> tensor<64xi32>
      %left = pipe.fetch %a, %v[%c0, %c0] axes [1] pick (%rows : tensor<64xi32>) on [0] : !view, !ring
      %right = pipe.fetch %b, %v[%i, %c0] axes [1] pick (%rows : tensor<64xi32>) on [0] : !view, !ring
      %0 = pipe.mma %left, %right : !slot, !slot -> !pending
      %1 = pipe.await %0 : !pending
      tile.store %1, %out[%i, %c0] axes [0, 1] : !sums, !tile.view<f32, 2>
    }
  }
  return
}

!narrow = tensor<64x64xf8E4M3FN>

// CHECK-LABEL: func.func @staged
// CHECK:      %[[RING:.*]] = pipe.ring {{.*}}via
// CHECK:      pipe.role "loader" {
// CHECK:        scf.for
// CHECK:          pipe.fill
// CHECK:        scf.for
// CHECK-NEXT:     pipe.relay %[[RING]] part 0
// CHECK:        scf.for
// CHECK-NEXT:     pipe.relay %[[RING]] part 1
// CHECK:      pipe.role "workers" workers {
// CHECK:        scf.for
// CHECK-NEXT:     pipe.acquire %[[RING]]
func.func @staged(%v: !tile.view<f8E4M3FN, 2>, %out: !tile.view<f32, 2>, %x: !narrow, %n: i32) {
  %staging = pipe.ring : !pipe.ring<!narrow>
  %ring = pipe.ring via %staging : !pipe.ring<!narrow> : !pipe.ring<!narrow>
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.tickets %n {
  ^bb0(%ticket: i32):
    scf.for %i = %c0 to %ticket step %c1 : i32 {
      %slot = pipe.fetch %ring, %v[%i, %c0] axes [0, 1] {bulk}
          : !tile.view<f8E4M3FN, 2>, !pipe.ring<!narrow>
      %0 = pipe.mma %x, %slot transposed : !narrow, !pipe.slot<!narrow> -> !pending
      %1 = pipe.await %0 : !pending
      tile.store %1, %out[%i, %c0] axes [0, 1] : !sums, !tile.view<f32, 2>
    }
  }
  return
}

// LATE:      pipe.role "loader"
// LATE:        scf.for
// LATE-NEXT:     pipe.fill
// LATE-NEXT:   }
// LATE-NEXT:   pipe.reply
