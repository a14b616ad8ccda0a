// RUN: kiln-opt %s --hoist-invariants | FileCheck %s

!view = !tile.view<f32, 1>

// CHECK:      %[[FACTOR:.*]] = tile.load {{.*}} -> f32
// CHECK-NEXT: arith.mulf %[[FACTOR]], %[[FACTOR]]
// CHECK-NEXT: scf.for
// CHECK-NEXT:   tile.load {{.*}} -> f32
// CHECK-NEXT:   tile.load {{.*}} -> tensor<8xf32>
func.func @kernel(%v: !view, %c0: i32, %n: i32, %c1: i32) {
  scf.for %i = %c0 to %n step %c1 : i32 {
    %changing = tile.load %v[%i] axes [] : !view -> f32
    %tile = tile.load %v[%c0] axes [0] : !view -> tensor<8xf32>
    %factor = tile.load %v[%c0] axes [] : !view -> f32
    %square = arith.mulf %factor, %factor : f32
  }
  return
}
