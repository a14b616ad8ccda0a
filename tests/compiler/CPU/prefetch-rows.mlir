// RUN: kiln-opt %s --cpu-prefetch-rows | FileCheck %s

!rows = tensor<8x32xf32>

// The next rows are found through the table. Those that depend on a carried value are not known.
// CHECK-LABEL: @next_rows
// CHECK:      scf.for %[[J:.*]] = %{{.*}} step %[[STEP:[a-z0-9]*]]
// CHECK:        %[[NEXT:.*]] = arith.addi %[[J]], %[[STEP]]
// CHECK-NEXT:   %[[IDS:.*]] = tile.load %arg1[%[[NEXT]]]
// CHECK-NEXT:   cpu.prefetch tensor<8x32xf32>, %arg0{{.*}} pick{{ ?}}(%[[IDS]]
// CHECK-NOT:    cpu.prefetch
func.func @next_rows(%v: !tile.view<f32, 2>, %table: !tile.view<i32, 1>, %i: i32, %n: i32, %step: i32) {
  scf.for %j = %i to %n step %step iter_args(%carried = %i) -> i32 : i32 {
    %ids = tile.load %table[%j] axes [0] : !tile.view<i32, 1> -> tensor<8xi32>
    %a = tile.load %v[%i, %i] axes [1] pick (%ids : tensor<8xi32>) on [0] : !tile.view<f32, 2> -> !rows
    %b = tile.load %v[%carried, %i] axes [0, 1] : !tile.view<f32, 2> -> !rows
    scf.yield %j : i32
  }
  return
}
