// RUN: kiln-opt %s --stream-scalars | FileCheck %s

!slot = !pipe.slot<tensor<64x64xf16>>
!pending = !pipe.pending<tensor<64x64xf32>>
!numbers = !tile.view<f32, 1>

// CHECK-LABEL: func.func @beside_dots
// CHECK:       %[[RING:.*]] = pipe.ring depth 3 : !pipe.ring<tensor<1xf32>>
// CHECK:       scf.for
// CHECK-NEXT:    %[[SLOT:.*]] = pipe.fetch %[[RING]], {{.*}} axes [0]
// CHECK-NEXT:    %[[NUMBER:.*]] = pipe.peek %[[SLOT]]
// CHECK-NEXT:    tile.splat %[[NUMBER]]
// CHECK:       scf.for
// CHECK-NEXT:    tile.load
func.func @beside_dots(%s: !slot, %x: !numbers {pipe.depth = 3 : i32}, %n: i32) {
  scf.for %i = %n to %n step %n : i32 {
    %0 = tile.load %x[%i] axes [] : !numbers -> f32
    %1 = tile.splat %0 : tensor<64xf32>
    %2 = pipe.mma %s, %s : !slot, !slot -> !pending
  }
  scf.for %i = %n to %n step %n : i32 {
    %0 = tile.load %x[%i] axes [] : !numbers -> f32
    %1 = tile.splat %0 : tensor<64xf32>
  }
  return
}

// Loaders need the first number too, a step later.
// CHECK-LABEL: func.func @steering
// CHECK-NOT:   pipe.peek
func.func @steering(%s: !slot, %x: !numbers, %n: i32) {
  %last = scf.for %i = %n to %n step %n iter_args(%at = %n) -> i32 : i32 {
    %0 = tile.load %x[%i] axes [] : !numbers -> f32
    %1 = tile.load %x[%at] axes [0] : !numbers -> tensor<64xf32>
    %2 = pipe.mma %s, %s : !slot, !slot -> !pending
    %3 = arith.fptosi %0 : f32 to i32
    scf.yield %3 : i32
  }
  return
}
