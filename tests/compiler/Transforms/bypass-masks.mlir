// RUN: kiln-opt %s --bypass-masks --canonicalize --cse | FileCheck %s

// A block of columns [64 i, 64 i + 63] needs no mask if its last is below the limit.
// CHECK-LABEL: func.func @limit(
// CHECK-SAME:    %[[X:.*]]: tensor<8x64xf32>, %[[LIMIT:.*]]: i32, %{{.*}}: i32)
// CHECK:       scf.for %[[I:[^ ]*]] =
// CHECK:         %[[START:.*]] = arith.muli %[[I]], %c64_i32
// CHECK:         %[[LAST:.*]] = arith.addi %[[START]], %c63_i32
// CHECK:         %[[WHOLE:.*]] = arith.cmpi slt, %[[LAST]], %[[LIMIT]] : i32
// CHECK:         scf.if %[[WHOLE]]
// CHECK-NEXT:      scf.yield %[[CARRIED:.*]] :
// CHECK-NEXT:    } else {
// CHECK:           arith.select %{{.*}}, %[[CARRIED]], %cst
func.func @limit(%x: tensor<8x64xf32>, %limit: i32, %n: i32) -> tensor<8x64xf32> {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %zeros = arith.constant dense<0.0> : tensor<8x64xf32>
  %arange = tile.arange : tensor<64xi32>
  %limits = tile.splat %limit : tensor<64xi32>
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> tensor<8x64xf32> : i32 {
    %start = arith.muli %i, %c64 : i32
    %starts = tile.splat %start : tensor<64xi32>
    %cols = arith.addi %starts, %arange : tensor<64xi32>
    %mask = arith.cmpi slt, %cols, %limits : tensor<64xi32>
    tile.skip_unless %mask in %i : tensor<64xi1>
    %row = tile.expand %mask axis 0 : tensor<64xi1> -> tensor<1x64xi1>
    %wide = tile.broadcast %row : tensor<1x64xi1> -> tensor<8x64xi1>
    %masked = arith.select %wide, %y, %zeros : tensor<8x64xi1>, tensor<8x64xf32>
    scf.yield %masked : tensor<8x64xf32>
  }
  return %0 : tensor<8x64xf32>
}

// Nothing is known of a mask that comes from data, so that conjunct is always applied.
// CHECK-LABEL: func.func @conjuncts(
// CHECK-SAME:    %{{.*}}: tensor<64xf32>, %[[DATA:.*]]: tensor<64xi1>,
// CHECK:         %[[HALF:.*]] = scf.if
// CHECK-NOT:     scf.if
// CHECK:         arith.select %[[DATA]], %[[HALF]], %cst
func.func @conjuncts(%x: tensor<64xf32>, %data: tensor<64xi1>, %n: i32) -> tensor<64xf32> {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zeros = arith.constant dense<0.0> : tensor<64xf32>
  %arange = tile.arange : tensor<64xi32>
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> tensor<64xf32> : i32 {
    %is = tile.splat %i : tensor<64xi32>
    %near = arith.cmpi sle, %arange, %is : tensor<64xi32>
    %mask = arith.andi %near, %data : tensor<64xi1>
    tile.skip_unless %mask in %i : tensor<64xi1>
    %masked = arith.select %mask, %y, %zeros : tensor<64xi1>, tensor<64xf32>
    scf.yield %masked : tensor<64xf32>
  }
  return %0 : tensor<64xf32>
}

// A scalar that is known only within the iteration, such as a block mask's flag, counts too.
// CHECK-LABEL: func.func @flag(
// CHECK:         %[[FLAG:.*]] = func.call @is_full
// CHECK:         scf.if %[[FLAG]]
func.func private @is_full(i32) -> i1
func.func @flag(%x: tensor<64xf32>, %data: tensor<64xi1>, %n: i32) -> tensor<64xf32> {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zeros = arith.constant dense<0.0> : tensor<64xf32>
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> tensor<64xf32> : i32 {
    %flag = func.call @is_full(%i) : (i32) -> i1
    %flags = tile.splat %flag : tensor<64xi1>
    %mask = arith.ori %flags, %data : tensor<64xi1>
    tile.skip_unless %mask in %i : tensor<64xi1>
    %masked = arith.select %mask, %y, %zeros : tensor<64xi1>, tensor<64xf32>
    scf.yield %masked : tensor<64xf32>
  }
  return %0 : tensor<64xf32>
}
