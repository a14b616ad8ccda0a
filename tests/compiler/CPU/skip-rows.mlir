// RUN: kiln-opt %s --cpu-place-tiles --cpu-skip-rows | FileCheck %s

!tile = tensor<32x32xf32>
!rows = tensor<32xf32>

// A right operand is needed whole. A carried vector keeps its hidden elements.
// CHECK-LABEL: @carried
// CHECK:      scf.for
// CHECK-NOT:    tile.shown_rows
// CHECK:        %[[LEFT:.*]] = tile.load %arg0[%arg1, %{{.*}}]
// CHECK:        cpu.write %[[LEFT]], %{{[0-9]+}} rows %arg1, %arg2 :
// CHECK:        %[[RIGHT:.*]] = tile.load %arg0[%arg2, %{{.*}}]
// CHECK:        cpu.write %[[RIGHT]], %{{[0-9]+}} : tensor
// CHECK:        %[[PRODUCT:.*]] = cpu.dot
// CHECK:        cpu.write %[[PRODUCT]], %{{[0-9]+}} rows %arg1, %arg2 :
// CHECK:        %[[SUMS:.*]] = tile.reduce
// CHECK:        cpu.write %[[SUMS]], %{{[0-9]+}} rows %arg1, %arg2 :
// CHECK:        cpu.write %{{.*}} rows %arg1, %arg2 : tensor<32x32xf32>
// CHECK:        %[[KEPT:.*]] = arith.select
// CHECK-NEXT:   cpu.write %[[KEPT]], %{{[0-9]+}} : tensor<32xf32>
func.func @carried(%v: !tile.view<f32, 2>, %first: i32, %end: i32, %n: i32) {
  %zeros = arith.constant dense<0.0> : !tile
  %none = arith.constant dense<0.0> : !rows
  %last:2 = scf.for %i = %first to %end step %n iter_args(%total = %zeros, %sums = %none) -> (!tile, !rows) : i32 {
    tile.shown_rows %first to %end of 32 in %i
    %left = tile.load %v[%first, %i] axes [0, 1] : !tile.view<f32, 2> -> !tile
    %right = tile.load %v[%end, %i] axes [0, 1] : !tile.view<f32, 2> -> !tile
    %product = cpu.dot %left, %right, %total : !tile, !tile -> !tile
    %next = tile.reduce sum %product axis 1 : !tile -> !rows
    scf.yield %product, %next : !tile, !rows
  }
  tile.store %last#0, %v[%n, %n] axes [0, 1] : !tile, !tile.view<f32, 2>
  tile.store %last#1, %v[%n, %n] axes [1] : !rows, !tile.view<f32, 2>
  return
}

// What is also stored is needed whole.
// CHECK-LABEL: @stored
// CHECK:      %[[SUM:.*]] = arith.addf
// CHECK:      cpu.write %[[SUM]], %{{[0-9]+}} : tensor
// CHECK:      cpu.write %{{.*}} rows %arg1, %arg2 :
func.func @stored(%v: !tile.view<f32, 2>, %first: i32, %end: i32, %n: i32) {
  %ones = arith.constant dense<1.0> : !tile
  %last = scf.for %i = %first to %end step %n iter_args(%total = %ones) -> !tile : i32 {
    tile.shown_rows %first to %end of 32 in %i
    %sum = arith.addf %total, %total : !tile
    tile.store %sum, %v[%i, %n] axes [0, 1] : !tile, !tile.view<f32, 2>
    scf.yield %sum : !tile
  }
  return
}
