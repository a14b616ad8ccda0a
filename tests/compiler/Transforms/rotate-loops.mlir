// RUN: kiln-opt %s --rotate-loops | FileCheck %s

!half = tensor<64x64xf16>
!sums = tensor<64x64xf32>
!ring = !pipe.ring<!half>
!slot = !pipe.slot<!half>
!pending = !pipe.pending<!sums>
!view = !tile.view<f16, 2>

// CHECK-LABEL: func.func @chained_dots(
// CHECK-SAME:    %[[A:.*]]: !pipe.ring{{.*}}, %[[B:.*]]: !pipe.ring<tensor<64x64xf16>>, %{{.*}}: !tile
// CHECK:       scf.if
// CHECK:         pipe.fetch %[[A]]
// CHECK:         arith.truncf
// CHECK:         %[[LAST:.*]]:3 = scf.for %[[I:.*]] = {{.*}} iter_args(%[[BEFORE:[^ ]*]] =
// CHECK-NEXT:      pipe.fetch %[[A]], %{{.*}}[%[[I]],
// CHECK-NEXT:      %[[EARLY:.*]] = pipe.mma
// CHECK-NEXT:      pipe.fetch %[[B]], %{{.*}}[%[[BEFORE]],
// CHECK-NEXT:      %[[LATE:.*]] = pipe.mma {{.*}}stage = 1
// CHECK-NEXT:      pipe.await %[[LATE]]
// CHECK-NEXT:      pipe.await %[[EARLY]]
// CHECK-NEXT:      arith.truncf
// CHECK-NEXT:      scf.yield %[[I]],
// CHECK:         pipe.fetch %[[B]], %{{.*}}[%[[LAST]]#0,
// CHECK-NEXT:    pipe.mma %[[LAST]]#2, %{{.*}}, %[[LAST]]#1
// CHECK:       } else {
func.func @chained_dots(%a: !ring, %b: !ring, %v: !view, %x: !half, %init: !sums,
                        %c0: i32, %n: i32, %c1: i32) -> !sums {
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%acc = %init) -> !sums : i32 {
    %first = pipe.fetch %a, %v[%i, %c0] axes [0, 1] : !view, !ring
    %second = pipe.fetch %b, %v[%i, %c0] axes [0, 1] : !view, !ring
    %1 = pipe.mma %x, %first : !half, !slot -> !pending
    %2 = pipe.await %1 : !pending
    %3 = arith.truncf %2 : !sums to !half
    %4 = pipe.mma %3, %second, %acc {stage = 1 : i32} : !half, !slot, !sums -> !pending
    %5 = pipe.await %4 : !pending
    scf.yield %5 : !sums
  }
  return %0 : !sums
}

// Both dots read one slot. Fetching the next one first would deadlock a ring of depth one.
// CHECK-LABEL: func.func @carried_slot
// CHECK:         scf.for
// CHECK-NEXT:      pipe.mma {{.*}}stage = 1
// CHECK-NEXT:      pipe.await
// CHECK-NEXT:      pipe.fetch
func.func @carried_slot(%a: !ring, %v: !view, %x: !half, %c0: i32, %n: i32, %c1: i32) {
  scf.for %i = %c0 to %n step %c1 : i32 {
    %slot = pipe.fetch %a, %v[%i, %c0] axes [0, 1] : !view, !ring
    %1 = pipe.mma %x, %slot : !half, !slot -> !pending
    %2 = pipe.await %1 : !pending
    %3 = pipe.mma %x, %slot, %2 {stage = 1 : i32} : !half, !slot, !sums -> !pending
    %4 = pipe.await %3 : !pending
  }
  return
}

// A late fetch makes its picks anew, so that only scalars are carried for it.
// CHECK-LABEL: func.func @picks(
// CHECK:       scf.for %{{.*}} iter_args(%[[BEFORE:[^ ]*]] = %{{[^ ]*}}) -> (i32)
// CHECK:         %[[ROWS:.*]] = tile.load %{{.*}}[%[[BEFORE]]]
// CHECK-NEXT:    pipe.fetch {{.*}} pick(%[[ROWS]]
func.func @picks(%a: !ring, %v: !view, %ids: !tile.view<i32, 1>, %x: !half, %c0: i32, %n: i32) {
  scf.for %i = %c0 to %n step %n : i32 {
    %rows = tile.load %ids[%i] axes [0] : !tile.view<i32, 1> -> tensor<64xi32>
    %slot = pipe.fetch %a, %v[%c0, %c0] axes [1] pick (%rows : tensor<64xi32>) on [0] : !view, !ring
    %1 = pipe.mma %x, %slot {stage = 1 : i32} : !half, !slot -> !pending
    %2 = pipe.await %1 : !pending
  }
  return
}
