// RUN: kiln-opt %s --sink-awaits | FileCheck %s

!half = tensor<64x64xf16>
!sums = tensor<64x64xf32>
!ring = !pipe.ring<!half>
!slot = !pipe.slot<!half>
!pending = !pipe.pending<!sums>
!view = !tile.view<f16, 2>

// The second dot runs under the negation, and ends before its left operand's successor is made.
// CHECK-LABEL: func.func @overlap
// CHECK:       %[[FIRST:.*]] = pipe.mma
// CHECK-NEXT:  %[[SECOND:.*]] = pipe.mma
// CHECK-NEXT:  pipe.await %[[FIRST]]
// CHECK-NEXT:  arith.negf
// CHECK-NEXT:  pipe.await %[[SECOND]]
// CHECK-NEXT:  arith.truncf
func.func @overlap(%s: !slot, %x: !half, %init: !sums, %c0: i32, %n: i32, %c1: i32) {
  scf.for %i = %c0 to %n step %c1 iter_args(%left = %x, %acc = %init) -> (!half, !sums) : i32 {
    %0 = pipe.mma %s, %s : !slot, !slot -> !pending
    %1 = pipe.await %0 : !pending
    %2 = pipe.mma %left, %s, %acc : !half, !slot, !sums -> !pending
    %3 = pipe.await %2 : !pending
    %4 = arith.negf %1 : !sums
    %5 = arith.truncf %4 : !sums to !half
    scf.yield %5, %3 : !half, !sums
  }
  return
}

// CHECK-LABEL: func.func @hazards
// CHECK:       pipe.mma
// CHECK-NEXT:  pipe.fetch
// CHECK-NEXT:  pipe.await
// CHECK-NEXT:  pipe.fetch
// CHECK-NEXT:  pipe.share
// CHECK-NEXT:  pipe.mma
// CHECK-NEXT:  pipe.await
// CHECK-NEXT:  pipe.share
func.func @hazards(%ring: !ring, %other: !ring, %v: !view, %x: !half, %i: i32) {
  %0 = pipe.fetch %ring, %v[%i, %i] axes [0, 1] : !view, !ring
  %1 = pipe.mma %x, %0 : !half, !slot -> !pending
  %2 = pipe.await %1 : !pending
  %3 = pipe.fetch %other, %v[%i, %i] axes [0, 1] : !view, !ring
  %4 = pipe.fetch %ring, %v[%i, %i] axes [0, 1] : !view, !ring
  %5 = pipe.share %x : !half -> !pipe.shared<!half>
  %6 = pipe.mma %x, %5 : !half, !pipe.shared<!half> -> !pending
  %7 = pipe.await %6 : !pending
  %8 = pipe.share %x : !half -> !pipe.shared<!half>
  return
}

// The successor may reach the next iteration through a branch.
// CHECK-LABEL: func.func @through_a_branch
// CHECK:       pipe.await
// CHECK-NEXT:  arith.truncf
func.func @through_a_branch(%s: !slot, %x: !half, %wide: !sums, %redo: i1, %n: i32) {
  scf.for %i = %n to %n step %n iter_args(%left = %x) -> !half : i32 {
    %0 = pipe.mma %left, %s : !half, !slot -> !pending
    %1 = pipe.await %0 : !pending
    %2 = arith.truncf %wide : !sums to !half
    %3 = scf.if %redo -> !half {
      scf.yield %x : !half
    } else {
      scf.yield %2 : !half
    }
    scf.yield %3 : !half
  }
  return
}

// CHECK-LABEL: func.func @in_order
// CHECK:       %[[FIRST:.*]] = pipe.mma
// CHECK-NEXT:  %[[SECOND:.*]] = pipe.mma
// CHECK-NEXT:  pipe.await %[[FIRST]]
// CHECK-NEXT:  pipe.await %[[SECOND]]
// CHECK-NEXT:  arith.negf
func.func @in_order(%s: !slot) {
  %0 = pipe.mma %s, %s : !slot, !slot -> !pending
  %1 = pipe.await %0 : !pending
  %2 = pipe.mma %s, %s : !slot, !slot -> !pending
  %3 = pipe.await %2 : !pending
  %4 = arith.negf %3 : !sums
  return
}
