// RUN: kiln-opt %s --expand-shortcuts | FileCheck %s --check-prefixes=CHECK,PLAIN
// RUN: kiln-opt %s --expand-shortcuts=ptx=true | FileCheck %s --check-prefixes=CHECK,PTX

!floats = tensor<64x32xf32>
!words = tensor<64x32xi32>

// A NaN that comes from memory may have any bits.
// CHECK-LABEL: @bits
// CHECK:         arith.cmpf uno, %arg0, %arg0
// CHECK:         arith.select
// CHECK:         arith.addf
// PLAIN:         arith.select
// PTX-NOT:       arith.select
func.func @bits(%x: !floats) -> (!words, !words) {
  %0 = tile.bits %x : !floats -> !words
  %1 = arith.addf %x, %x : !floats
  %2 = tile.bits %1 : !floats -> !words
  return %0, %2 : !words, !words
}

// CHECK-LABEL: @byte
// PLAIN:         arith.trunci %{{.*}} : i32 to i8
// PTX-NEXT:      tile.round_to_byte
func.func @byte(%x: f32) -> i8 {
  %0 = tile.round_to_byte %x : f32 -> i8
  return %0 : i8
}

// CHECK-LABEL: @sum
// CHECK-NEXT:    %[[WIDE:.*]] = arith.extf %arg0
// CHECK-NEXT:    tile.reduce sum %[[WIDE]] axis 1
func.func @sum(%x: tensor<64x32xf8E4M3FN>) -> tensor<64xf32> {
  %0 = tile.dot_sum %x : tensor<64x32xf8E4M3FN> -> tensor<64xf32>
  return %0 : tensor<64xf32>
}
