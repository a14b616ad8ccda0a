// RUN: kiln-opt %s --hide-scalar-loads | FileCheck %s

!half = tensor<64x64xf16>
!slot = !pipe.slot<!half>
!pending = !pipe.pending<tensor<64x64xf32>>
!list = !tile.view<i32, 1>

// CHECK-LABEL: func.func @listed
// CHECK:       scf.for
// CHECK-NEXT:    pipe.mma
// CHECK-NEXT:    arith.muli
// CHECK-NEXT:    tile.load
// CHECK-NEXT:    arith.addi
// CHECK-NEXT:    pipe.await
func.func @listed(%s: !slot, %list: !list, %n: i32) {
  scf.for %i = %n to %n step %n : i32 {
    %0 = arith.muli %i, %n : i32
    %1 = tile.load %list[%0] axes [] : !list -> i32
    %2 = arith.addi %1, %n : i32
    %3 = pipe.mma %s, %s : !slot, !slot -> !pending
    %4 = pipe.await %3 : !pending
    %5 = tile.splat %2 : tensor<64xi32>
  }
  return
}

// CHECK-LABEL: func.func @needed_at_once
// CHECK:       tile.load
// CHECK-NEXT:  pipe.fetch
// CHECK-NEXT:  pipe.mma
func.func @needed_at_once(%ring: !pipe.ring<!half>, %x: !tile.view<f16, 2>, %list: !list, %n: i32) {
  scf.for %i = %n to %n step %n : i32 {
    %0 = tile.load %list[%i] axes [] : !list -> i32
    %1 = pipe.fetch %ring, %x[%0, %n] axes [0, 1] : !tile.view<f16, 2>, !pipe.ring<!half>
    %2 = pipe.mma %1, %1 : !slot, !slot -> !pending
    %3 = pipe.await %2 : !pending
  }
  return
}
