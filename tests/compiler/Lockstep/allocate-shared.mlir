// RUN: kiln-opt %s --lockstep-allocate-shared --split-input-file --verify-diagnostics | FileCheck %s

!view = !tile.view<f16, 2>
!ring = !pipe.ring<tensor<64x128xf16>>

// Of 64 KiB the rings take 3 x 16, which leaves a second slot for the first in the loop.
// CHECK-LABEL: func.func @grows
// CHECK-SAME:    pipe.shared_bytes = 65536
// CHECK:       pipe.ring depth 1 {offset = 0 : i32}
// CHECK:       pipe.ring depth 2 {offset = 16384 : i32}
// CHECK:       pipe.ring depth 1 {offset = 49152 : i32}
module attributes {kiln.target = "gfx942"} {
  func.func @grows(%v: !view, %n: i32) {
    %once = pipe.ring depth 2 : !ring
    %first = pipe.ring : !ring
    %second = pipe.ring : !ring
    tile.tickets %n {
    ^bb0(%ticket: i32):
      %0 = pipe.fetch %once, %v[%n, %n] axes [0, 1] : !view, !ring
      scf.for %i = %n to %n step %n : i32 {
        %1 = pipe.fetch %first, %v[%i, %n] axes [0, 1] : !view, !ring
        %2 = pipe.fetch %second, %v[%i, %n] axes [0, 1] : !view, !ring
      }
    }
    return
  }

  // CHECK-LABEL: func.func @keeps_clear_of_the_ticket
  // CHECK:       pipe.ring depth 1 {offset = 128 : i32}
  func.func @keeps_clear_of_the_ticket(%v: !view, %n: i32) {
    %ring = pipe.ring : !ring
    %0 = pipe.fetch %ring, %v[%n, %n] axes [0, 1] : !view, !ring
    return
  }
}

// -----

module attributes {kiln.target = "sm_89"} {
  // expected-error @below {{this kernel needs 128 KiB of shared memory and sm_89 has 99}}
  func.func @too_much() {
    // expected-note @below {{this tile takes 2 x 64 KiB}}
    %0 = pipe.ring depth 2 : !pipe.ring<tensor<256x128xf16>>
    return
  }
}
