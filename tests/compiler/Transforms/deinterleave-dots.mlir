// RUN: kiln-opt %s --deinterleave-dots | FileCheck %s

!left = tensor<64x32xf8E5M2>
!right = tensor<32x16xf8E4M3FN>

// CHECK-LABEL: func.func @reorders_the_left_operand(
// CHECK:       %[[MATRIX:.*]] = arith.truncf %{{.*}} to tensor<32x32xf8E5M2>
// CHECK-NEXT:  %[[MOVED:.*]] = tile.dot %arg0, %[[MATRIX]] :
// CHECK-NEXT:  %[[LEFT:.*]] = arith.truncf %[[MOVED]]
// CHECK-NEXT:  %[[FIRST:.*]] = tile.dot %[[LEFT]], %arg1 :
// CHECK-NEXT:  tile.dot %arg0, %arg1, %[[FIRST]] :
func.func @reorders_the_left_operand(%a: !left, %b: !right) -> tensor<64x16xf32> {
  %0 = tile.dot %a, %b {interleaved = true} : !left, !right -> tensor<64x16xf32>
  %1 = tile.dot %a, %b, %0 : !left, !right -> tensor<64x16xf32>
  return %1 : tensor<64x16xf32>
}
