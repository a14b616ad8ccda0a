// RUN: kiln-opt %s --slice-dots --canonicalize | FileCheck %s

// CHECK-LABEL: @wide
// CHECK:      scf.for %[[FIRST:.*]] = %c0_i32 to %c96_i32 step %c32_i32 iter_args(%[[TOTAL:.*]] = %cst)
// CHECK-NEXT:   %[[ALONG:.*]] = arith.addi %arg2, %[[FIRST]]
// CHECK-NEXT:   tile.load %arg0[%arg2, %[[ALONG]]] {{.*}} -> tensor<64x32xf32>
// CHECK:        tile.load {{.*}} -> tensor<16x32xf32>
// CHECK-NEXT:   tile.transpose
// CHECK-NEXT:   tile.dot {{.*}}, %[[TOTAL]]
func.func @wide(%a: !tile.view<f32, 2>, %b: !tile.view<f32, 2>, %i: i32) -> tensor<64x16xf32> {
  %lhs = tile.load %a[%i, %i] axes [0, 1] : !tile.view<f32, 2> -> tensor<64x96xf32>
  %rows = tile.load %b[%i, %i] axes [0, 1] : !tile.view<f32, 2> -> tensor<16x96xf32>
  %rhs = tile.transpose %rows : tensor<16x96xf32> -> tensor<96x16xf32>
  %c = tile.dot %lhs, %rhs : tensor<64x96xf32>, tensor<96x16xf32> -> tensor<64x16xf32>
  return %c : tensor<64x16xf32>
}

// CHECK-LABEL: @scheduled
// CHECK:      step %c64_i32
// CHECK:        tile.load {{.*}} -> tensor<64x16xf32>
// CHECK-NEXT:   arith.truncf {{.*}} to tensor<64x16xbf16>
func.func @scheduled(%a: !tile.view<bf16, 2>, %b: !tile.view<f32, 2>, %i: i32) -> tensor<64x16xf32>
    attributes {pipe.slice_depth = 64} {
  %lhs = tile.load %a[%i, %i] axes [0, 1] : !tile.view<bf16, 2> -> tensor<64x128xbf16>
  %wide = tile.load %b[%i, %i] axes [0, 1] : !tile.view<f32, 2> -> tensor<128x16xf32>
  %rhs = arith.truncf %wide : tensor<128x16xf32> to tensor<128x16xbf16>
  %c = tile.dot %lhs, %rhs : tensor<64x128xbf16>, tensor<128x16xbf16> -> tensor<64x16xf32>
  return %c : tensor<64x16xf32>
}

// CHECK-LABEL: @computed
// CHECK-NOT: scf.for
func.func @computed(%lhs: tensor<64x128xf32>, %b: !tile.view<f32, 2>, %i: i32) -> tensor<64x16xf32> {
  %rhs = tile.load %b[%i, %i] axes [0, 1] : !tile.view<f32, 2> -> tensor<128x16xf32>
  %c = tile.dot %lhs, %rhs : tensor<64x128xf32>, tensor<128x16xf32> -> tensor<64x16xf32>
  return %c : tensor<64x16xf32>
}
