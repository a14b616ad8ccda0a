// RUN: kiln-opt %s --assign-layouts --reduce-across-warps --mlir-print-local-scope \
// RUN:   --split-input-file --verify-diagnostics | FileCheck %s

#fragment = [#pipe.spread<2 by 128, ?, 4 by 32, 2, 8 by 4>, #pipe.spread<?, 4 by 1, 2>]

// CHECK-LABEL: func.func @sizes
// CHECK: tensor<128x80xf32, [#pipe.spread<2 by 128, 4 by 32, 2, 8 by 4>, #pipe.spread<10, 4 by 1, 2>]>
// CHECK: tensor<256x8xf32, [#pipe.spread<2 by 128, 2, 4 by 32, 2, 8 by 4>, #pipe.spread<4 by 1, 2>]>
// CHECK: tensor<24x3xf32, [#pipe.spread<3, 8 by 4>, #pipe.spread<3>]>
func.func @sizes(%x: f32) attributes {pipe.fragment = #fragment} {
  %0 = tile.splat %x : tensor<128x80xf32>
  %1 = tile.splat %x : tensor<256x8xf32>
  %2 = tile.splat %x : tensor<24x3xf32>
  return
}

// An arange that is needed both ways is made twice.
// CHECK-LABEL: func.func @remade
// CHECK:       %[[ROWS:.*]] = tile.arange : tensor<128xi32, [#pipe.spread<2 by 128, {{.*}}>]>
// CHECK-NEXT:  %[[COLS:.*]] = tile.arange : tensor<128xi32, [#pipe.spread<16, 4 by 1, 2>]>
// CHECK-NEXT:  tile.expand %[[COLS]] axis 0
// CHECK-NEXT:  tile.expand %[[ROWS]] axis 1
func.func @remade() attributes {pipe.fragment = #fragment} {
  %0 = tile.arange : tensor<128xi32>
  %1 = tile.expand %0 axis 0 : tensor<128xi32> -> tensor<1x128xi32>
  %2 = tile.expand %0 axis 1 : tensor<128xi32> -> tensor<128x1xi32>
  return
}

// Row sums that are needed as a row cross warps.
// CHECK-LABEL: func.func @exchanged
// CHECK:       %[[SUMS:.*]] = tile.reduce sum
// CHECK-NEXT:  %[[SHARED:.*]] = pipe.share %[[SUMS]]
// CHECK-NEXT:  %[[READ:.*]] = pipe.read %[[SHARED]] {{.*}} [#pipe.spread<16, 4 by 1, 2>]>
// CHECK-NEXT:  tile.expand %[[READ]] axis 0
func.func @exchanged(%x: f32) attributes {pipe.fragment = #fragment} {
  %0 = tile.splat %x : tensor<128x8xf32>
  %1 = tile.reduce sum %0 axis 1 : tensor<128x8xf32> -> tensor<128xf32>
  %2 = tile.expand %1 axis 0 : tensor<128xf32> -> tensor<1x128xf32>
  return
}

// CHECK-LABEL: func.func @down_columns
// CHECK:       pipe.fold max {{.*}} -> tensor<8x16xf32, [#pipe.spread<2 by 128, 4 by 32>,
// CHECK-NEXT:  pipe.share
// CHECK-NEXT:  %[[PARTS:.*]] = pipe.read {{.*}} -> tensor<8x16xf32, [#pipe.spread<8>,
// CHECK-NEXT:  tile.reduce max %[[PARTS]] axis 0
func.func @down_columns(%x: f32) attributes {pipe.fragment = #fragment} {
  %0 = tile.splat %x : tensor<128x16xf32>
  %1 = tile.reduce max %0 axis 0 : tensor<128x16xf32> -> tensor<16xf32>
  return
}

// What a row-wise choice gives lies along the rows, whatever its users want.
// CHECK-LABEL: func.func @row_wise
// CHECK:       %[[CHOSEN:.*]] = arith.select {{.*}} [#pipe.spread<2 by 128, {{.*}}>]>
// CHECK-NEXT:  pipe.share %[[CHOSEN]]
func.func @row_wise(%b: i1, %x: i32) attributes {pipe.fragment = #fragment} {
  %rows = tile.splat %b : tensor<128xi1>
  %any = tile.any_row %rows : tensor<128xi1>
  %0 = tile.arange : tensor<128xi32>
  %1 = tile.splat %x : tensor<128xi32>
  %2 = arith.select %any, %0, %1 : tensor<128xi32>
  %3 = tile.expand %2 axis 0 : tensor<128xi32> -> tensor<1x128xi32>
  return
}

// -----

func.func @too_large(%x: f32)
    attributes {pipe.fragment = [#pipe.spread<?, 8 by 4>, #pipe.spread<?, 4 by 1>, #pipe.spread<?, 32 by 1>]} {
  // expected-error @below {{this tile would take 2048 registers in each thread}}
  %0 = tile.splat %x : tensor<256x256xf32>
  return
}

// -----

func.func @exchange_in_row_wise_branch(%b: i1, %x: f32)
    attributes {pipe.fragment = [#pipe.spread<?, 8 by 4>, #pipe.spread<?, 4 by 1>, #pipe.spread<?, 32 by 1>]} {
  %rows = tile.splat %b : tensor<8xi1>
  %any = tile.any_row %rows : tensor<8xi1>
  %0 = tile.splat %x : tensor<8x8xf32>
  scf.if %any {
    // expected-error @below {{a row-wise branch cannot move values between rows and columns}}
    %1 = tile.reduce sum %0 axis 1 : tensor<8x8xf32> -> tensor<8xf32>
    %2 = tile.expand %1 axis 0 : tensor<8xf32> -> tensor<1x8xf32>
  }
  return
}

// -----

// Picks lie along the rows that they pick, but for a ring, across the lanes of its loader.
// CHECK-LABEL: func.func @picks
// CHECK:       tile.load {{.*}} pick(%{{.*}} : tensor<64xi32, [#pipe.spread<8, 8 by 4>]>)
// CHECK:       pipe.fetch {{.*}} pick(%{{.*}} : tensor<64xi32, [#pipe.spread<2, 32 by 1>]>)
func.func @picks(%v: !tile.view<f16, 2>, %ring: !pipe.ring<tensor<64x16xf16>>, %i: i32)
    attributes {pipe.fragment = [#pipe.spread<?, 8 by 4>, #pipe.spread<?, 4 by 1>, #pipe.spread<?, 32 by 1>]} {
  %rows = tile.arange : tensor<64xi32>
  %0 = tile.load %v[%i, %i] axes [1] pick (%rows : tensor<64xi32>) on [0]
      : !tile.view<f16, 2> -> tensor<64x16xf16>
  %1 = pipe.fetch %ring, %v[%i, %i] axes [1] pick (%rows : tensor<64xi32>) on [0]
      : !tile.view<f16, 2>, !pipe.ring<tensor<64x16xf16>>
  return
}
