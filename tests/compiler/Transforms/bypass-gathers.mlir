// RUN: kiln-opt %s --bypass-gathers --canonicalize --cse | FileCheck %s

!indices = tensor<8x64xi32>
!scores = tensor<8x64xf32>
!table = !tile.view<f32, 1>

// The picks run from min(i, cap) to min(i + 63, cap).
// CHECK-LABEL: func.func @clamped(
// CHECK:       scf.for %[[I:[^ ]*]] =
// CHECK:         %[[LOW:.*]] = arith.minsi %[[I]], %[[CAP:.*]] : i32
// CHECK:         %[[HIGH:.*]] = arith.minsi %{{.*}}, %[[CAP]] : i32
// CHECK:         %[[LEVEL:.*]] = arith.cmpi eq, %[[LOW]], %[[HIGH]]
// CHECK:         scf.if %[[LEVEL]]
// CHECK-NEXT:      %[[ONE:.*]] = tile.load %{{.*}}[%[[LOW]]] {{.*}} -> f32
// CHECK-NEXT:      tile.splat %[[ONE]]
// CHECK-NEXT:      arith.addf
// CHECK:         } else {
// CHECK-NEXT:      tile.load {{.*}} pick
// CHECK-NEXT:      arith.addf
// CHECK:         scf.if %[[LEVEL]]
// CHECK-NEXT:      %[[SAME:.*]] = tile.splat %[[LOW]]
// CHECK-NEXT:      tile.store sum {{.*}} pick(%[[SAME]]
func.func @clamped(%x: !scores, %table: !table, %sums: !table, %cap: i32, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %arange = tile.arange : tensor<64xi32>
  %row = tile.expand %arange axis 0 : tensor<64xi32> -> tensor<1x64xi32>
  %columns = tile.broadcast %row : tensor<1x64xi32> -> !indices
  %caps = tile.splat %cap : !indices
  scf.for %i = %c0 to %n step %c1 : i32 {
    %is = tile.splat %i : !indices
    %far = arith.addi %is, %columns : !indices
    %near = arith.minsi %far, %caps : !indices
    %bias = tile.load %table[%c0] axes [] pick (%near : !indices) on [0] : !table -> !scores
    %y = arith.addf %x, %bias : !scores
    tile.store sum %y, %sums[%c0] axes [] pick (%near : !indices) on [0] : !scores, !table
  }
  return
}

// A product may overflow.
// CHECK-LABEL: func.func @hashed(
// CHECK-NOT:   scf.if
func.func @hashed(%x: !scores, %sums: !table, %factor: i32, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %arange = tile.arange : tensor<64xi32>
  %row = tile.expand %arange axis 0 : tensor<64xi32> -> tensor<1x64xi32>
  %columns = tile.broadcast %row : tensor<1x64xi32> -> !indices
  %factors = tile.splat %factor : !indices
  %hashes = arith.muli %columns, %factors : !indices
  scf.for %i = %c0 to %n step %c1 : i32 {
    %is = tile.splat %i : !indices
    %bucket = arith.floordivsi %hashes, %is : !indices
    tile.store sum %x, %sums[%c0] axes [] pick (%bucket : !indices) on [0] : !scores, !table
  }
  return
}

// CHECK-LABEL: func.func @never_level(
// CHECK-NOT:   scf.if
func.func @never_level(%x: !scores, %sums: !table, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %arange = tile.arange : tensor<64xi32>
  %row = tile.expand %arange axis 0 : tensor<64xi32> -> tensor<1x64xi32>
  %columns = tile.broadcast %row : tensor<1x64xi32> -> !indices
  scf.for %i = %c0 to %n step %c1 : i32 {
    %is = tile.splat %i : !indices
    %far = arith.addi %is, %columns : !indices
    tile.store sum %x, %sums[%c0] axes [] pick (%far : !indices) on [0] : !scores, !table
  }
  return
}
