// RUN: kiln-opt %s --hopper-use-bulk-stores | FileCheck %s

!half = tensor<128x64xf16>
!view = !tile.view<f16, 3>

func.func @kernel(%v: !view, %wide: !tile.view<f32, 2>, %x: !half, %short: tensor<64x64xf16>,
                  %y: tensor<128x64xf32>, %i: i32) attributes {pipe.warpgroups = 2 : i32} {
  %c0 = arith.constant 0 : i32
  // CHECK: pipe.bulk_store
  tile.store %x, %v[%i, %i, %c0] axes [0, 2] : !half, !view
  // Not aligned, not along the contiguous axis, too few rows for every warp, and not 16-bit:
  // CHECK-COUNT-4: tile.store
  tile.store %x, %v[%i, %i, %i] axes [0, 2] : !half, !view
  tile.store %x, %v[%i, %c0, %c0] axes [0, 1] : !half, !view
  tile.store %short, %v[%i, %i, %c0] axes [0, 2] : tensor<64x64xf16>, !view
  tile.store %y, %wide[%i, %c0] axes [0, 1] : tensor<128x64xf32>, !tile.view<f32, 2>
  return
}

// CHECK-LABEL: @ordered
func.func @ordered(%v: !tile.view<f32, 2> {pipe.depth = 2 : i32}, %counts: !tile.view<i64, 1>,
                   %x: tensor<128x64xf32>, %i: i32) attributes {pipe.warpgroups = 2 : i32} {
  // CHECK: %[[RING:.*]] = pipe.ring depth 2
  %c0 = arith.constant 0 : i32
  // CHECK:      pipe.put %[[RING]]
  // CHECK-NEXT: pipe.pour %[[RING]] {{.*}} {bulk}
  tile.add_in_order %x as %i of %counts[%c0] : !tile.view<i64, 1>, %v[%i, %c0] axes [0, 1]
      : tensor<128x64xf32>, !tile.view<f32, 2>
  return
}
