// RUN: kiln-opt %s --cpu-feed-dots --canonicalize --split-input-file | FileCheck %s

// The reused operand is widened once, outside the loop, and the other before its transpose.
// CHECK-LABEL: @widens_where_made
// CHECK:      %[[A:.*]] = tile.load %arg0
// CHECK-NEXT: %[[WIDE_A:.*]] = arith.extf %[[A]] : tensor<8x32xbf16> to tensor<8x32xf32>
// CHECK:      scf.for
// CHECK-NEXT:   %[[B:.*]] = tile.load %arg0
// CHECK-NEXT:   %[[WIDE_B:.*]] = arith.extf %[[B]]
// CHECK-NEXT:   %[[BT:.*]] = tile.transpose %[[WIDE_B]] : tensor<3x32xf32> -> tensor<32x3xf32>
// CHECK-NEXT:   cpu.dot %[[WIDE_A]], %[[BT]], %{{.*}} : tensor<8x32xf32>, tensor<32x3xf32>
module attributes {cpu.processor = "x86-64-v4"} {
func.func @widens_where_made(%v: !tile.view<bf16, 2>, %i: i32, %n: i32, %step: i32,
                             %start: tensor<8x3xf32>) -> tensor<8x3xf32> {
  %a = tile.load %v[%i, %i] axes [0, 1] : !tile.view<bf16, 2> -> tensor<8x32xbf16>
  %sum = scf.for %j = %i to %n step %step iter_args(%acc = %start) -> tensor<8x3xf32> : i32 {
    %b = tile.load %v[%j, %i] axes [0, 1] : !tile.view<bf16, 2> -> tensor<3x32xbf16>
    %bt = tile.transpose %b : tensor<3x32xbf16> -> tensor<32x3xbf16>
    %next = tile.dot %a, %bt, %acc : tensor<8x32xbf16>, tensor<32x3xbf16> -> tensor<8x3xf32>
    scf.yield %next : tensor<8x3xf32>
  }
  return %sum : tensor<8x3xf32>
}
}

// -----

// CHECK-LABEL: @pairs_along_the_depth
// CHECK:      %[[LEFT:.*]] = cpu.pairs %{{.*}} axis 1 : tensor<8x32xbf16> -> tensor<8x16xi32>
// CHECK:      scf.for
// CHECK-NEXT:   %[[B:.*]] = tile.load %arg0
// CHECK-NEXT:   %[[PAIRS:.*]] = cpu.pairs %[[B]] axis 1 : tensor<3x32xbf16> -> tensor<3x16xi32>
// CHECK-NEXT:   %[[RIGHT:.*]] = tile.transpose %[[PAIRS]]
// CHECK-NEXT:   cpu.dot %[[LEFT]], %[[RIGHT]], %{{.*}} : tensor<8x16xi32>, tensor<16x3xi32>
module attributes {cpu.processor = "znver4"} {
func.func @pairs_along_the_depth(%v: !tile.view<bf16, 2>, %i: i32, %n: i32, %step: i32,
                             %start: tensor<8x3xf32>) -> tensor<8x3xf32> {
  %a = tile.load %v[%i, %i] axes [0, 1] : !tile.view<bf16, 2> -> tensor<8x32xbf16>
  %sum = scf.for %j = %i to %n step %step iter_args(%acc = %start) -> tensor<8x3xf32> : i32 {
    %b = tile.load %v[%j, %i] axes [0, 1] : !tile.view<bf16, 2> -> tensor<3x32xbf16>
    %bt = tile.transpose %b : tensor<3x32xbf16> -> tensor<32x3xbf16>
    %next = tile.dot %a, %bt, %acc : tensor<8x32xbf16>, tensor<32x3xbf16> -> tensor<8x3xf32>
    scf.yield %next : tensor<8x3xf32>
  }
  return %sum : tensor<8x3xf32>
}
}
