// RUN: kiln-opt %s --factor-bit-masks --canonicalize | FileCheck %s

!indices = tensor<64xi32>

// CHECK-LABEL: func.func @aligned
// CHECK-DAG:   %[[START:.*]] = tile.splat
// CHECK-DAG:   %[[STEPS:.*]] = tile.arange
// CHECK:       %[[CLEARED:.*]] = arith.andi %[[STEPS]]
// CHECK-NEXT:  %[[GROUP:.*]] = arith.addi %[[START]], %[[CLEARED]]
// CHECK-NEXT:  %[[BIT:.*]] = arith.andi %[[STEPS]]
// CHECK-NEXT:  %[[HIGH:.*]] = arith.andi
// CHECK-NOT:   %[[STEPS]]
// CHECK-NEXT:  return %[[GROUP]], %[[BIT]], %[[HIGH]]
func.func @aligned(%i: i32) -> (!indices, !indices, !indices) {
  %c16 = arith.constant 16 : i32
  %not9 = arith.constant dense<-10> : !indices
  %eight = arith.constant dense<8> : !indices
  %sixteen = arith.constant dense<16> : !indices
  %start = arith.muli %i, %c16 : i32
  %0 = tile.splat %start : !indices
  %1 = tile.arange : !indices
  %2 = arith.addi %0, %1 : !indices
  %group = arith.andi %2, %not9 : !indices
  %bit = arith.andi %2, %eight : !indices
  // This bit also depends on the start.
  %high = arith.andi %2, %sixteen : !indices
  return %group, %bit, %high : !indices, !indices, !indices
}
