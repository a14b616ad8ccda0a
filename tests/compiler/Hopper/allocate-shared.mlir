// RUN: kiln-opt %s --hopper-allocate-shared --split-input-file --verify-diagnostics | FileCheck %s

!view = !tile.view<f16, 2>
!tile32k = tensor<128x128xf16>
!ring = !pipe.ring<!tile32k>

// Of 227 KiB, the rings take 4 x 32 and 2 x 32, which leaves the store two panels of 16.
// CHECK-LABEL: func.func @grows
// CHECK-SAME:    pipe.shared_bytes = 229472
// CHECK:       pipe.ring depth 4 {barriers = 229376 : i32, offset = 0 : i32}
// CHECK:       pipe.ring depth 2 {barriers = 229440 : i32, offset = 131072 : i32}
// CHECK:       pipe.bulk_store {{.*}} {columns = 128 : i32, offset = 196608 : i32}
func.func @grows(%v: !view, %x: tensor<128x256xf16>, %n: i32)
    attributes {pipe.warpgroups = 2 : i32} {
  %often = pipe.ring : !ring
  %once = pipe.ring : !ring
  pipe.fill %once, %v[%n, %n] axes [0, 1] : !view, !ring
  scf.for %i = %n to %n step %n : i32 {
    pipe.fill %often, %v[%i, %n] axes [0, 1] : !view, !ring
  }
  pipe.bulk_store %x, %v[%n, %n] axes [0, 1] : !view, tensor<128x256xf16>
  return
}

// CHECK-LABEL: func.func @no_room_to_stage
// CHECK:       tile.store
func.func @no_room_to_stage(%v: !view, %x: !tile32k, %n: i32)
    attributes {pipe.warpgroups = 2 : i32} {
  %0 = pipe.ring depth 7 : !ring
  pipe.bulk_store %x, %v[%n, %n] axes [0, 1] : !view, !tile32k
  return
}

// CHECK-LABEL: func.func @passing_tiles_share_a_buffer
// CHECK-SAME:    pipe.shared_bytes = 32768
// CHECK-COUNT-2: pipe.share {{.*}} {offset = 0 : i32}
func.func @passing_tiles_share_a_buffer(%x: !tile32k, %y: tensor<128xf32>) {
  %0 = pipe.share %y : tensor<128xf32> -> !pipe.shared<tensor<128xf32>>
  %1 = pipe.read %0 : !pipe.shared<tensor<128xf32>> -> tensor<128xf32>
  %2 = pipe.share %x : !tile32k -> !pipe.shared<!tile32k>
  %3 = pipe.read %2 transposed : !pipe.shared<!tile32k> -> !tile32k
  return
}

// -----

// expected-error @below {{this kernel needs 257 KiB of shared memory and sm_90a has 227}}
func.func @too_much() {
  // expected-note @below {{this tile takes 8 x 32 KiB}}
  %0 = pipe.ring depth 8 : !pipe.ring<tensor<128x128xf16>>
  return
}

// -----

// expected-error @below {{this kernel needs 129 KiB of shared memory}}
// expected-note @below {{each of 2 residents has 113 KiB}}
func.func @too_much_for_two() attributes {pipe.residents = 2 : i32} {
  // expected-note @below {{this tile takes 4 x 32 KiB}}
  %0 = pipe.ring depth 4 : !pipe.ring<tensor<128x128xf16>>
  return
}
