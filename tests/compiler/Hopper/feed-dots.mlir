// RUN: kiln-opt %s --hopper-feed-dots --split-input-file --verify-diagnostics | FileCheck %s

!view = !tile.view<f16, 2>
!half = tensor<128x128xf16>
!sums = tensor<128x128xf32>

// CHECK-LABEL: func.func @operands(
// CHECK-SAME:    %{{.*}}: !tile.view<f16, 2> {{.*}}, %[[X:.*]]: tensor<128x128xf16>,
// CHECK-SAME:    pipe.warpgroups = 2
// CHECK-DAG:   %[[RING:.*]] = pipe.ring depth 3
// CHECK-DAG:   %[[SHARED:.*]] = pipe.share %[[X]]
// CHECK:       %[[SLOT:.*]] = pipe.fetch %[[RING]]{{.*}} {bulk}
// CHECK:       %[[PENDING:.*]] = pipe.mma %[[X]], %[[SLOT]] transposed
// CHECK-NEXT:  pipe.await %[[PENDING]]
// CHECK:       pipe.mma %[[SHARED]] transposed, %[[SLOT]]
func.func @operands(%v: !view {pipe.depth = 3 : i32}, %x: !half, %i: i32) {
  %c8 = arith.constant 8 : i32
  %column = arith.muli %i, %c8 : i32
  %0 = tile.load %v[%i, %column] axes [0, 1] : !view -> !half
  %1 = tile.transpose %0 : !half -> !half
  %2 = tile.dot %x, %1 : !half, !half -> !sums
  %3 = tile.transpose %x : !half -> !half
  %4 = tile.dot %3, %0 : !half, !half -> !sums
  return
}

// TMA cannot start at a column that might not be 16 bytes into a row.
// CHECK-LABEL: func.func @unaligned
// CHECK:       %[[SLOT:.*]] = pipe.fetch
// CHECK-NOT:   bulk
// CHECK:       pipe.mma %[[SLOT]], %[[SLOT]]
func.func @unaligned(%v: !view, %i: i32) {
  %0 = tile.load %v[%i, %i] axes [0, 1] : !view -> !half
  %1 = tile.dot %0, %0 : !half, !half -> !sums
  return
}

// CHECK-LABEL: func.func @in_registers
// CHECK:       %[[SLOT:.*]] = pipe.fetch
// CHECK-NEXT:  %[[LEFT:.*]] = pipe.read %[[SLOT]]
// CHECK:       pipe.mma %[[LEFT]], %[[SLOT]]
func.func @in_registers(%v: !view {pipe.in_registers}, %i: i32) {
  %c0 = arith.constant 0 : i32
  %0 = tile.load %v[%i, %c0] axes [0, 1] : !view -> !half
  %1 = tile.dot %0, %0 : !half, !half -> !sums
  return
}

// -----

!view = !tile.view<f8E4M3FN, 2>
!narrow = tensor<64x64xf8E4M3FN>
!sums = tensor<64x64xf32>

// CHECK-LABEL: func.func @fp8_along_its_rows
// CHECK-NOT:   via
// CHECK-DAG:   %[[SHARED:.*]] = pipe.share
// CHECK-DAG:   %[[SLOT:.*]] = pipe.fetch
// CHECK:       pipe.mma %[[SHARED]], %[[SLOT]] transposed
func.func @fp8_along_its_rows(%v: !view, %x: !narrow) {
  %c0 = arith.constant 0 : i32
  %0 = tile.load %v[%c0, %c0] axes [0, 1] : !view -> !narrow
  %1 = tile.transpose %0 : !narrow -> !narrow
  %2 = tile.dot %x, %1 : !narrow, !narrow -> !sums
  return
}

// CHECK-LABEL: func.func @fp8_staged_and_promoted(
// CHECK-SAME:    %[[X:[^:]*]]: tensor<64x64xf8E4M3FN>, %[[FACTOR:[^:]*]]: tensor<64x64xf32>, %[[TOTAL:[^:]*]]:
// CHECK:       %[[STAGING:.*]] = pipe.ring
// CHECK-NEXT:  %[[RING:.*]] = pipe.ring via %[[STAGING]]
// CHECK:       %[[SLOT:.*]] = pipe.fetch %[[RING]]
// CHECK:       %[[PENDING:.*]] = pipe.mma %[[X]], %[[SLOT]] transposed
// CHECK-NEXT:  pipe.await %[[PENDING]] promote(%[[FACTOR]], %[[TOTAL]] :
// CHECK-NOT:   math.fma
func.func @fp8_staged_and_promoted(%v: !view, %x: !narrow, %factor: !sums, %total: !sums) {
  %c0 = arith.constant 0 : i32
  %0 = tile.load %v[%c0, %c0] axes [0, 1] : !view -> !narrow
  %1 = tile.dot %x, %0 : !narrow, !narrow -> !sums
  %2 = math.fma %1, %factor, %total : !sums
  return
}

// -----

func.func @rows(%x: tensor<64x64xf16>) attributes {pipe.warpgroups = 2 : i32} {
  // expected-error @below {{a multiple of 128 rows and 16 columns, not 64 x 64}}
  %0 = tile.dot %x, %x : tensor<64x64xf16>, tensor<64x64xf16> -> tensor<64x64xf32>
  return
}

// -----

func.func @columns(%x: tensor<64x64xf16>, %y: tensor<64x512xf16>) {
  // expected-error @below {{gives a multiple of 16 columns, up to 256, not 512}}
  %0 = tile.dot %x, %y : tensor<64x64xf16>, tensor<64x512xf16> -> tensor<64x512xf32>
  return
}

// -----

!half = tensor<128x64xf16>

// CHECK-LABEL: func.func @to_registers(
// CHECK:       %[[MATRIX:.*]] = pipe.fetch
// CHECK-NEXT:  pipe.read %[[MATRIX]]
// CHECK:       tile.load {{.*}} strided = true
// CHECK-NOT:   pipe.fetch
// CHECK:       scf.for
// CHECK-NEXT:    %[[VECTOR:.*]] = pipe.fetch
// CHECK-NEXT:    pipe.read %[[VECTOR]]
func.func @to_registers(%v: !tile.view<f16, 2>, %any: !tile.view<f16, 2, strided = true>,
                        %w: !tile.view<f32, 1>, %x: tensor<64x64xf16>, %n: i32) {
  %c0 = arith.constant 0 : i32
  %0 = tile.load %v[%n, %c0] axes [0, 1] : !tile.view<f16, 2> -> !half
  %1 = tile.load %any[%n, %c0] axes [0, 1] : !tile.view<f16, 2, strided = true> -> !half
  %2 = arith.addf %0, %1 : !half
  scf.for %i = %c0 to %n step %n : i32 {
    %3 = tile.load %w[%i] axes [0] : !tile.view<f32, 1> -> tensor<64xf32>
    %4 = arith.negf %3 : tensor<64xf32>
    %5 = tile.dot %2, %x : !half, tensor<64x64xf16> -> tensor<128x64xf32>
  }
  return
}

// -----

!left = tensor<64x64xf8E4M3FN>
!sums = tensor<64xf32>

// The ring has rows for ones. The second dot adds to something, and so cannot take a sum.
// CHECK-LABEL: func.func @sums(
// CHECK:       pipe.ring via {{.*}} {ones = 8 : i32} : !pipe.ring<tensor<72x64xf8E4M3FN>>
// CHECK:       %[[PRODUCT:.*]], %[[SUMS:.*]] = pipe.await {{.*}} sums tensor<64xf32>
// CHECK-NOT:   tile.dot_sum
// CHECK:       pipe.mma %arg1, %{{.*}} transposed, %[[PRODUCT]]
// CHECK:       %[[OTHER:.*]] = tile.dot_sum %arg1
// CHECK-NEXT:  return %[[SUMS]], %[[OTHER]]
func.func @sums(%v: !tile.view<f8E4M3FN, 2>, %x: !left) -> (!sums, !sums) {
  %c0 = arith.constant 0 : i32
  %0 = tile.load %v[%c0, %c0] axes [0, 1] : !tile.view<f8E4M3FN, 2> -> !left
  %1 = tile.dot %x, %0 : !left, !left -> tensor<64x64xf32>
  %2 = tile.dot_sum %x : !left -> !sums
  %3 = tile.dot %x, %0, %1 : !left, !left -> tensor<64x64xf32>
  %4 = tile.dot_sum %x : !left -> !sums
  return %2, %4 : !sums, !sums
}

// A tile that already lies the right way is fetched straight into such a ring.
// CHECK-LABEL: func.func @sums_beside_a_turned_tile(
// CHECK:       pipe.ring {ones = 8 : i32} : !pipe.ring<tensor<72x64xf8E4M3FN>>
// CHECK-NEXT:  arith.constant
// CHECK-NEXT:  pipe.fetch
// CHECK-NOT:   pipe.fetch
// CHECK:       %{{.*}}, %[[SUMS:.*]] = pipe.await {{.*}} sums tensor<64xf32>
// CHECK:       return %[[SUMS]]
func.func @sums_beside_a_turned_tile(%v: !tile.view<f8E4M3FN, 2>, %x: !left) -> !sums {
  %c0 = arith.constant 0 : i32
  %0 = tile.load %v[%c0, %c0] axes [0, 1] : !tile.view<f8E4M3FN, 2> -> !left
  %1 = tile.transpose %0 : !left -> !left
  %2 = tile.dot %x, %1 {interleaved = true} : !left, !left -> tensor<64x64xf32>
  %3 = tile.dot_sum %x : !left -> !sums
  return %3 : !sums
}

// -----

!tile = tensor<64x64xf8E4M3FN>

// The rows are in the order of the left operand's registers already, so no relay is needed.
// CHECK-LABEL: func.func @interleaved(
// CHECK-NOT:   via
// CHECK:       %[[SLOT:.*]] = pipe.fetch
// CHECK-NOT:   pipe.share
// CHECK:       pipe.mma %arg1, %[[SLOT]] transposed
func.func @interleaved(%v: !tile.view<f8E4M3FN, 2>, %x: !tile) {
  %c0 = arith.constant 0 : i32
  %0 = tile.load %v[%c0, %c0] axes [0, 1] : !tile.view<f8E4M3FN, 2> -> !tile
  %1 = tile.transpose %0 : !tile -> !tile
  %2 = tile.dot %x, %1 {interleaved = true} : !tile, !tile -> tensor<64x64xf32>
  return
}

// -----

!narrow = tensor<64x64xf8E4M3FN>

// Relays widen to f16, and the schedule's depth counts the tiles in fp8. Workers widen to bf16.
// CHECK-LABEL: func.func @widened(
// CHECK:       %[[STAGING:.*]] = pipe.ring depth 3 : !pipe.ring<tensor<64x64xf8E4M3FN>>
// CHECK-NEXT:  %[[RING:.*]] = pipe.ring via %[[STAGING]] {{.*}} : !pipe.ring<tensor<64x64xf16>>
// CHECK:       %[[SLOT:.*]] = pipe.fetch %[[RING]]
// CHECK:       pipe.mma %arg1, %[[SLOT]]
// CHECK:       %[[SHARED:.*]] = pipe.share
// CHECK:       pipe.mma %arg2, %[[SHARED]]
func.func @widened(%v: !tile.view<f8E4M3FN, 2> {pipe.depth = 3 : i32}, %x: tensor<128x64xf16>,
                   %y: tensor<128x64xbf16>) {
  %c0 = arith.constant 0 : i32
  %0 = tile.load %v[%c0, %c0] axes [0, 1] : !tile.view<f8E4M3FN, 2> -> !narrow
  %1 = arith.extf %0 : !narrow to tensor<64x64xf32>
  %2 = arith.truncf %1 : tensor<64x64xf32> to tensor<64x64xf16>
  %3 = tile.dot %x, %2 : tensor<128x64xf16>, tensor<64x64xf16> -> tensor<128x64xf32>
  %4 = arith.truncf %1 : tensor<64x64xf32> to tensor<64x64xbf16>
  %5 = tile.dot %y, %4 : tensor<128x64xbf16>, tensor<64x64xbf16> -> tensor<128x64xf32>
  return
}
