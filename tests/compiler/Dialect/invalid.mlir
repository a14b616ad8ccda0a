// RUN: kiln-opt %s --split-input-file --verify-diagnostics

func.func @dot(%a: tensor<8x16xf16>) {
  // expected-error @below {{multiplies 16 columns with 8 rows}}
  %0 = tile.dot %a, %a : tensor<8x16xf16>, tensor<8x16xf16> -> tensor<8x16xf32>
  return
}

// -----

func.func @broadcast(%a: tensor<2x4xf32>) {
  // expected-error @below {{cannot stretch an axis of size 2 to 8}}
  %0 = tile.broadcast %a : tensor<2x4xf32> -> tensor<8x4xf32>
  return
}

// -----

func.func @reduce(%a: tensor<2x4xf32>) {
  // expected-error @below {{must give a tile of shape 2}}
  %0 = tile.reduce sum %a axis 1 : tensor<2x4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @axes(%v: !tile.view<f32, 2>, %i: i32) {
  // expected-error @below {{axes must rise and lie within the view}}
  %0 = tile.load %v[%i, %i] axes [1, 1] : !tile.view<f32, 2> -> tensor<4x4xf32>
  return
}

// -----

func.func @add(%v: !tile.view<f16, 1>, %x: tensor<4xf16>, %i: i32) {
  // expected-error @below {{combines only f32 and i32}}
  tile.store sum %x, %v[%i] axes [0] : tensor<4xf16>, !tile.view<f16, 1>
  return
}

// -----

func.func @await(%pending: !pipe.pending<tensor<64x8xf32>>) {
  // expected-error @below {{must be in the block that started the dot}}
  %0 = pipe.await %pending : !pipe.pending<tensor<64x8xf32>>
  return
}

// -----

func.func @bounds(%v: !tile.view<f32, 1>, %i: i32) {
  // expected-error @below {{needs two bounds for each axis that has any}}
  %0 = tile.load %v[%i] axes [0] within [%i] : !tile.view<f32, 1> -> tensor<4xf32>
  return
}

// -----

func.func @picks(%v: !tile.view<f32, 2>, %rows: tensor<8xi32>, %i: i32) {
  // expected-error @below {{needs a pick, shaped as the tile's leading axes}}
  %0 = tile.load %v[%i, %i] axes [1] pick (%rows : tensor<8xi32>) on [0]
      : !tile.view<f32, 2> -> tensor<4x8xf32>
  return
}
