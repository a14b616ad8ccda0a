// RUN: kiln-opt %s --pass-hidden-steps --release-slots --take-turns | FileCheck %s
// RUN: kiln-opt %s --pass-hidden-steps --split-roles --canonicalize \
// RUN:   | FileCheck %s --check-prefix ROLES

!half = tensor<128x64xf16>
!ring = !pipe.ring<!half>
!slot = !pipe.slot<!half>
!sums = tensor<128x128xf32>
!view = !tile.view<f16, 2>

// CHECK-LABEL: func.func @apart
// CHECK:         %[[OWN:[^ ]*]], %{{.*}} = pipe.own_rows
// CHECK:         scf.for %{{.*}} = %c0_i32 to %[[OWN]] step
// CHECK-NEXT:      %[[SLOT:.*]] = pipe.acquire
// CHECK-NEXT:      pipe.release %[[SLOT]]
// CHECK-NEXT:      pipe.take_turn
// CHECK-NEXT:      pipe.pass_turn
// CHECK-NEXT:    } {pipe.passing}

// ROLES-LABEL: func.func @apart
// ROLES:       pipe.role "loader"
// ROLES-NOT:     pipe.own_rows
// ROLES:         scf.for %{{.*}} = %c0_i32 to %arg2
// ROLES:       pipe.role "workers"
// ROLES:         %[[OWN:[^ ]*]], %{{.*}} = pipe.own_rows
// ROLES:         scf.for %{{.*}} = %[[OWN]] to %arg2
func.func @apart(%v: !view, %out: !tile.view<f32, 2>, %n: i32)
    attributes {pipe.warpgroups = 2 : i32, pipe.turns} {
  %ring = pipe.ring depth 2 : !ring
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zeros = arith.constant dense<0.0> : !sums
  tile.tickets %n {
  ^bb0(%ticket: i32):
    %first, %last = pipe.own_rows 128
    %start = pipe.own_start %c0, %first
    %0 = scf.for %i = %start to %n step %c1 iter_args(%acc = %zeros) -> !sums : i32 {
      %slot = pipe.fetch %ring, %v[%i, %c0] axes [0, 1] {bulk} : !view, !ring
      %1 = pipe.mma %slot, %slot transposed, %acc : !slot, !slot, !sums -> !pipe.pending<!sums>
      %2 = pipe.await %1 : !pipe.pending<!sums>
      scf.yield %2 : !sums
    }
    tile.store %0, %out[%c0, %c0] axes [0, 1] : !sums, !tile.view<f32, 2>
  }
  return
}

// A step that stores is one that every warpgroup takes.
// CHECK-LABEL: func.func @together
// CHECK:         scf.for %{{.*}} = %c0_i32 to %arg2
// CHECK-NOT:     pipe.passing
func.func @together(%v: !view, %out: !tile.view<f32, 2>, %n: i32) {
  %ring = pipe.ring depth 2 : !ring
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %first, %last = pipe.own_rows 128
  %start = pipe.own_start %c0, %first
  scf.for %i = %start to %n step %c1 : i32 {
    %slot = pipe.fetch %ring, %v[%i, %c0] axes [0, 1] {bulk} : !view, !ring
    %0 = pipe.mma %slot, %slot transposed : !slot, !slot -> !pipe.pending<!sums>
    %1 = pipe.await %0 : !pipe.pending<!sums>
    tile.store %1, %out[%i, %c0] axes [0, 1] : !sums, !tile.view<f32, 2>
  }
  return
}
