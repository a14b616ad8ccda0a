// RUN: kiln-opt %s --defer-sums --canonicalize | FileCheck %s

!matrix = tensor<8x16xf32, [#pipe.spread<8 by 4>, #pipe.spread<2, 4 by 1, 2>]>
!vector = tensor<8xf32, [#pipe.spread<8 by 4>]>
!rows = tensor<8xi1, [#pipe.spread<8 by 4>]>

// CHECK-LABEL: func.func @deferred
// CHECK:       %[[PARTS:.*]] = scf.for {{.*}} -> (tensor<8x4xf32,
// CHECK-NOT:     tile.reduce
// CHECK:         %[[OWN:.*]] = pipe.fold sum
// CHECK-NOT:     tile.reduce
// CHECK:         math.fma %{{.*}}, %{{.*}}, %[[OWN]] : tensor<8x4xf32,
// CHECK:       tile.reduce sum %[[PARTS]] axis 1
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

// The branch goes by a quarter of the limit, and only its first side adds across threads.
// CHECK-LABEL: func.func @branching
// CHECK:       %[[QUARTER:.*]] = arith.constant dense<2.500000e+01> : tensor<8x4xf32,
// CHECK:         %[[OWN:.*]] = pipe.fold sum
// CHECK-NEXT:    %[[HIGH:.*]] = arith.cmpf ogt, %[[OWN]], %[[QUARTER]]
// CHECK-NEXT:    tile.any_row %[[HIGH]]
// CHECK-NEXT:    scf.if {{.*}} -> (tensor<8x4xf32,
// CHECK-NEXT:      tile.reduce sum %[[OWN]]
// CHECK:         } else {
// CHECK-NOT:     tile.reduce
// CHECK:         arith.addf %{{.*}}, %[[OWN]]
func.func @branching(%x: !matrix, %decay: !vector, %c0: i32, %n: i32, %c1: i32) -> !vector {
  %zeros = arith.constant dense<0.0> : !vector
  %limit = arith.constant dense<100.0> : !vector
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%total = %zeros) -> !vector : i32 {
    %sum = tile.reduce sum %x axis 1 : !matrix -> !vector
    %high = arith.cmpf ogt, %sum, %limit : !vector
    %any = tile.any_row %high : !rows
    %kept = scf.if %any -> !vector {
      %factor = arith.select %high, %decay, %limit : !rows, !vector
      %scaled = arith.mulf %total, %factor : !vector
      scf.yield %scaled : !vector
    } else {
      scf.yield %total : !vector
    }
    %next = arith.addf %kept, %sum : !vector
    scf.yield %next : !vector
  }
  return %0 : !vector
}

// No part need equal what the whole does.
// CHECK-LABEL: func.func @equality
// CHECK:       scf.for %{{.*}} iter_args(%[[PARTS:.*]] = %{{.*}}) -> (tensor<8x4xf32,
// CHECK-NEXT:    %[[WHOLE:.*]] = tile.reduce sum %[[PARTS]]
// CHECK-NEXT:    arith.cmpf oeq, %[[WHOLE]]
func.func @equality(%x: !matrix, %y: !vector, %c0: i32, %n: i32, %c1: i32) -> !vector {
  %zeros = arith.constant dense<0.0> : !vector
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%total = %zeros) -> !vector : i32 {
    %same = arith.cmpf oeq, %total, %y : !vector
    %any = tile.any_row %same : !rows
    %kept = scf.if %any -> !vector {
      %scaled = arith.mulf %total, %y : !vector
      scf.yield %scaled : !vector
    } else {
      scf.yield %total : !vector
    }
    %sum = tile.reduce sum %x axis 1 : !matrix -> !vector
    %next = arith.addf %kept, %sum : !vector
    scf.yield %next : !vector
  }
  return %0 : !vector
}
