// RUN: kiln-opt %s --defer-sums --canonicalize | FileCheck %s
// RUN: kiln-opt %s --defer-sums | FileCheck %s --check-prefix GONE

!matrix = tensor<8x16xf32, [#pipe.spread<8 by 4>, #pipe.spread<2, 4 by 1, 2>]>
!vector = tensor<8xf32, [#pipe.spread<8 by 4>]>

// CHECK-LABEL: func.func @deferred
// CHECK:       %[[PARTS:.*]] = scf.for {{.*}} -> (tensor<8x4xf32,
// CHECK:         %[[OWN:.*]] = pipe.fold sum
// CHECK:         math.fma %{{.*}}, %{{.*}}, %[[OWN]] : tensor<8x4xf32,
// CHECK:       tile.reduce sum %[[PARTS]] axis 1
// GONE:        scf.for
// GONE-NOT:      tile.reduce
// GONE:          scf.yield
func.func @deferred(%x: !matrix, %decay: !vector, %c0: i32, %n: i32, %c1: i32) -> !vector {
  %zeros = arith.constant dense<0.0> : !vector
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%total = %zeros) -> !vector : i32 {
    %sum = tile.reduce sum %x axis 1 : !matrix -> !vector
    %next = math.fma %total, %decay, %sum : !vector
    scf.yield %next : !vector
  }
  return %0 : !vector
}

// Each of four threads would add its own copy of the start.
// CHECK-LABEL: func.func @nonzero_start
// CHECK-NOT:   pipe.fold
func.func @nonzero_start(%x: !matrix, %start: !vector, %c0: i32, %n: i32, %c1: i32) -> !vector {
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%total = %start) -> !vector : i32 {
    %sum = tile.reduce sum %x axis 1 : !matrix -> !vector
    %next = arith.addf %total, %sum : !vector
    scf.yield %next : !vector
  }
  return %0 : !vector
}

// CHECK-LABEL: func.func @not_linear
// CHECK-NOT:   pipe.fold
func.func @not_linear(%x: !matrix, %c0: i32, %n: i32, %c1: i32) -> !vector {
  %zeros = arith.constant dense<0.0> : !vector
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%total = %zeros) -> !vector : i32 {
    %sum = tile.reduce sum %x axis 1 : !matrix -> !vector
    %next = math.fma %total, %total, %sum : !vector
    scf.yield %next : !vector
  }
  return %0 : !vector
}

// CHECK-LABEL: func.func @scaled
// CHECK:         %[[OWN:.*]] = pipe.fold sum
// CHECK:         arith.mulf %[[OWN]], %{{.*}} : tensor<8x4xf32,
// CHECK:       tile.reduce sum
func.func @scaled(%x: !matrix, %gain: !vector, %c0: i32, %n: i32, %c1: i32) -> !vector {
  %zeros = arith.constant dense<0.0> : !vector
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%total = %zeros) -> !vector : i32 {
    %sum = tile.reduce sum %x axis 1 : !matrix -> !vector
    %scaled = arith.mulf %sum, %gain : !vector
    %next = arith.addf %total, %scaled : !vector
    scf.yield %next : !vector
  }
  return %0 : !vector
}
