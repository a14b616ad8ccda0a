// RUN: kiln-opt %s --shift-divisions --canonicalize | FileCheck %s

!indices = tensor<64xi32>

// The lowest integer has one bit set too.
// CHECK-LABEL: func.func @divisors
// CHECK:       %[[FOUR:.*]] = arith.constant dense<4>
// CHECK:       %[[SHIFTED:.*]] = arith.shrsi %arg0, %[[FOUR]]
// CHECK-COUNT-2: arith.floordivsi %arg0
// CHECK-NEXT:  return %[[SHIFTED]]
func.func @divisors(%x: !indices) -> (!indices, !indices, !indices) {
  %sixteen = arith.constant dense<16> : !indices
  %twelve = arith.constant dense<12> : !indices
  %lowest = arith.constant dense<-2147483648> : !indices
  %0 = arith.floordivsi %x, %sixteen : !indices
  %1 = arith.floordivsi %x, %twelve : !indices
  %2 = arith.floordivsi %x, %lowest : !indices
  return %0, %1, %2 : !indices, !indices, !indices
}
