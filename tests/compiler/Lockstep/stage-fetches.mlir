// RUN: kiln-opt %s --lockstep-stage-fetches \
// RUN:   | FileCheck %s --implicit-check-not=pipe.barrier --implicit-check-not=pipe.fill

!view = !tile.view<f16, 2>
!half = tensor<64x64xf16>
!ring = !pipe.ring<!half>
!slot = !pipe.slot<!half>
!pending = !pipe.pending<tensor<64x64xf32>>

// CHECK-LABEL: func.func @one_slot_each
// CHECK:       %[[K:.*]] = pipe.ring
// CHECK:       %[[V:.*]] = pipe.ring
// CHECK:       pipe.barrier
// CHECK:       pipe.fill %[[K]]
// CHECK:       scf.for
// CHECK:         pipe.land %[[K]]
// CHECK-NEXT:    pipe.barrier
// CHECK:         pipe.fill %[[V]]
// CHECK:         pipe.mma
// CHECK:         pipe.land %[[V]]
// CHECK-NEXT:    pipe.barrier
// CHECK:         pipe.fill %[[K]]
// CHECK:         pipe.mma
func.func @one_slot_each(%v: !view, %q: !half, %n: i32, %step: i32) {
  %keys = pipe.ring depth 1 : !ring
  %values = pipe.ring depth 1 : !ring
  scf.for %i = %step to %n step %step : i32 {
    %0 = pipe.fetch %keys, %v[%i, %n] axes [0, 1] : !view, !ring
    %1 = pipe.mma %q, %0 : !half, !slot -> !pending
    %2 = pipe.fetch %values, %v[%i, %n] axes [0, 1] : !view, !ring
    %3 = pipe.mma %q, %2 : !half, !slot -> !pending
  }
  return
}

// CHECK-LABEL: func.func @two_slots_each
// CHECK:       pipe.barrier
// CHECK-COUNT-2: pipe.fill
// CHECK:       scf.for
// CHECK-COUNT-2: pipe.land
// CHECK-NEXT:    pipe.barrier
// CHECK-COUNT-2: pipe.fill
// CHECK-COUNT-2: pipe.mma
func.func @two_slots_each(%v: !view, %q: !half, %n: i32, %step: i32) {
  %keys = pipe.ring depth 2 : !ring
  %values = pipe.ring depth 2 : !ring
  scf.for %i = %step to %n step %step : i32 {
    %0 = pipe.fetch %keys, %v[%i, %n] axes [0, 1] : !view, !ring
    %1 = pipe.mma %q, %0 : !half, !slot -> !pending
    %2 = pipe.fetch %values, %v[%i, %n] axes [0, 1] : !view, !ring
    %3 = pipe.mma %q, %2 : !half, !slot -> !pending
  }
  return
}

// CHECK-LABEL: func.func @in_no_loop
// CHECK:       pipe.barrier
// CHECK-NEXT:  pipe.fill
// CHECK-NEXT:  arith.addi
// CHECK-NEXT:  pipe.land
// CHECK-NEXT:  pipe.barrier
// CHECK-NEXT:  pipe.acquire
// CHECK-NEXT:  pipe.mma
func.func @in_no_loop(%v: !view, %q: !half, %n: i32) {
  %ring = pipe.ring depth 1 : !ring
  %0 = pipe.fetch %ring, %v[%n, %n] axes [0, 1] : !view, !ring
  %1 = arith.addi %n, %n : i32
  %2 = pipe.mma %q, %0 : !half, !slot -> !pending
  return
}
