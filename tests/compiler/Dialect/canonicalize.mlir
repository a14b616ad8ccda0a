// RUN: kiln-opt %s --canonicalize | FileCheck %s

// The inner loop's promise must not become the outer loop's.
// CHECK-LABEL: func.func @loop_of_one_trip
// CHECK:       scf.for
// CHECK-NOT:     {{scf.for|tile.skip_unless}}
// CHECK:         tile.store
func.func @loop_of_one_trip(%out: !tile.view<i32, 1>, %mask: tensor<4xi1>, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  scf.for %outer = %c0 to %n step %c1 : i32 {
    scf.for %inner = %c0 to %c1 step %c1 : i32 {
      tile.skip_unless %mask in %inner : tensor<4xi1>
    }
    tile.store %outer, %out[%outer] axes [] : i32, !tile.view<i32, 1>
  }
  return
}

// CHECK-LABEL: func.func @constants_keep_any_shape
// CHECK-NEXT:  arith.constant dense<2.000000e+00> : tensor<8x4xf32>
// CHECK-NEXT:  return
func.func @constants_keep_any_shape() -> tensor<8x4xf32> {
  %two = arith.constant 2.0 : f32
  %0 = tile.splat %two : tensor<4xf32>
  %1 = tile.expand %0 axis 1 : tensor<4xf32> -> tensor<4x1xf32>
  %2 = tile.broadcast %1 : tensor<4x1xf32> -> tensor<4x8xf32>
  %3 = tile.transpose %2 : tensor<4x8xf32> -> tensor<8x4xf32>
  return %3 : tensor<8x4xf32>
}
