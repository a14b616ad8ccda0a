// RUN: kiln-opt %s --lockstep-feed-dots --split-input-file --verify-diagnostics | FileCheck %s

!view = !tile.view<f16, 2>
!half = tensor<64x64xf16>
!sums = tensor<64x64xf32>

module attributes {kiln.target = "sm_80"} {
  // CHECK-LABEL: func.func @operands(
  // CHECK-SAME:    %[[X:[^:]*]]: tensor<64x64xf16>
  // CHECK-DAG:   %[[SHARED:.*]] = pipe.share %[[X]]
  // CHECK-DAG:   %[[SLOT:.*]] = pipe.fetch {{.*}} {bulk}
  // CHECK:       pipe.mma %[[X]], %[[SLOT]] transposed
  // CHECK:       pipe.mma %[[SLOT]], %[[SHARED]]
  func.func @operands(%x: !half, %v: !view, %i: i32) {
    %c0 = arith.constant 0 : i32
    %0 = tile.load %v[%i, %c0] axes [0, 1] : !view -> !half
    %1 = tile.transpose %0 : !half -> !half
    %2 = tile.dot %x, %1 : !half, !half -> !sums
    %3 = tile.dot %0, %x : !half, !half -> !sums
    return
  }

  // CHECK-LABEL: func.func @unaligned
  // CHECK:       %[[LOADED:.*]] = tile.load
  // CHECK:       %[[SHARED:.*]] = pipe.share %[[LOADED]]
  // CHECK:       pipe.mma %[[LOADED]], %[[SHARED]]
  func.func @unaligned(%v: !view, %i: i32) {
    %0 = tile.load %v[%i, %i] axes [0, 1] : !view -> !half
    %1 = tile.dot %0, %0 : !half, !half -> !sums
    return
  }
}

// -----

module attributes {kiln.target = "gfx942"} {
  func.func @narrow(%a: tensor<64x32xf16>, %b: tensor<32x16xf16>) {
    // expected-error @below {{on gfx942 a dot gives a multiple of 32 columns, not 16}}
    %0 = tile.dot %a, %b : tensor<64x32xf16>, tensor<32x16xf16> -> tensor<64x16xf32>
    return
  }

  func.func @shallow(%a: tensor<64x16xf16>, %b: tensor<16x32xf16>) {
    // expected-error @below {{a multiple of 64 rows and 32 columns, not 64 x 16}}
    %0 = tile.dot %a, %b : tensor<64x16xf16>, tensor<16x32xf16> -> tensor<64x32xf32>
    return
  }
}
