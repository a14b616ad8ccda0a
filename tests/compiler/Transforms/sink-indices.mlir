// RUN: kiln-opt %s --sink-indices | FileCheck %s

!row = tensor<64xi32>

// CHECK-LABEL: func.func @into_each_arm
// CHECK-NEXT:  %[[KEPT:.*]] = arith.subi
// CHECK-NEXT:  scf.if
// CHECK-NEXT:    %[[SUM:.*]] = arith.addi
// CHECK-NEXT:    %[[SQUARE:.*]] = arith.muli %[[SUM]], %[[SUM]]
// CHECK-NEXT:    scf.yield %[[SQUARE]]
// CHECK-NEXT:  } else {
// CHECK-NEXT:    %[[AGAIN:.*]] = arith.addi
// CHECK-NEXT:    arith.xori %[[AGAIN]], %[[KEPT]]
func.func @into_each_arm(%x: !row, %y: !row, %taken: i1) -> (!row, !row) {
  %sum = arith.addi %x, %y : !row
  %square = arith.muli %sum, %sum : !row
  %kept = arith.subi %x, %y : !row
  %0 = scf.if %taken -> !row {
    scf.yield %square : !row
  } else {
    %1 = arith.xori %sum, %kept : !row
    scf.yield %1 : !row
  }
  return %0, %kept : !row, !row
}
