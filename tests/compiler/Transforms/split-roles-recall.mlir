// RUN: kiln-opt %s --split-roles --canonicalize | FileCheck %s
// RUN: sed '/tile.store .t12/d' %s | kiln-opt --split-roles --canonicalize \
// RUN:   | FileCheck %s --check-prefix SHORT

!half = tensor<64x64xf16>
!ring = !pipe.ring<!half>
!slot = !pipe.slot<!half>
!pending = !pipe.pending<tensor<64x64xf32>>
!view = !tile.view<f16, 2>
!out = !tile.view<i32, 1>

// The loop goes by the message as it was received, and the stores by the message read again.
// CHECK:      pipe.role "workers" workers {
// CHECK:        ^bb0(%[[TICKET:.*]]: i32):
// CHECK-NEXT:     scf.for %{{.*}} to %[[TICKET]] step
// CHECK:          %[[AGAIN:.*]]:14 = pipe.recall
// CHECK-NEXT:     tile.store %[[AGAIN]]#2

// SHORT-NOT:  pipe.recall
func.func @kernel(%v: !view, %out: !out, %n: i32) {
  %ring = pipe.ring depth 2 : !ring
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.tickets %n {
  ^bb0(%t0: i32):
    scf.for %i = %c0 to %t0 step %c1 : i32 {
      %slot = pipe.fetch %ring, %v[%i, %c0] axes [0, 1] : !view, !ring
      %0 = pipe.mma %slot, %slot : !slot, !slot -> !pending
      %1 = pipe.await %0 : !pending
    }
    %t1 = arith.muli %t0, %n : i32
    %t2 = arith.muli %t1, %n : i32
    %t3 = arith.muli %t2, %n : i32
    %t4 = arith.muli %t3, %n : i32
    %t5 = arith.muli %t4, %n : i32
    %t6 = arith.muli %t5, %n : i32
    %t7 = arith.muli %t6, %n : i32
    %t8 = arith.muli %t7, %n : i32
    %t9 = arith.muli %t8, %n : i32
    %t10 = arith.muli %t9, %n : i32
    %t11 = arith.muli %t10, %n : i32
    %t12 = arith.muli %t11, %n : i32
    tile.store %t1, %out[%c0] axes [] : i32, !out
    tile.store %t2, %out[%c0] axes [] : i32, !out
    tile.store %t3, %out[%c0] axes [] : i32, !out
    tile.store %t4, %out[%c0] axes [] : i32, !out
    tile.store %t5, %out[%c0] axes [] : i32, !out
    tile.store %t6, %out[%c0] axes [] : i32, !out
    tile.store %t7, %out[%c0] axes [] : i32, !out
    tile.store %t8, %out[%c0] axes [] : i32, !out
    tile.store %t9, %out[%c0] axes [] : i32, !out
    tile.store %t10, %out[%c0] axes [] : i32, !out
    tile.store %t11, %out[%c0] axes [] : i32, !out
    tile.store %t12, %out[%c0] axes [] : i32, !out
  }
  return
}
