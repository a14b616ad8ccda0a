// RUN: kiln-opt %s --take-turns | FileCheck %s
// RUN: sed 's/warpgroups = 2/warpgroups = 1/' %s | kiln-opt --take-turns | FileCheck %s --check-prefix ALONE

!slot = !pipe.slot<tensor<64x64xf16>>
!pending = !pipe.pending<tensor<64x64xf32>>

// CHECK:       scf.for
// CHECK-NEXT:    pipe.take_turn
// CHECK-NEXT:    pipe.mma
// CHECK-NEXT:    pipe.mma
// CHECK-NEXT:    pipe.pass_turn
// CHECK-NEXT:    pipe.await
// CHECK-NEXT:    pipe.mma
// CHECK-NEXT:  }
// ALONE-NOT:   pipe.take_turn
func.func @kernel(%s: !slot, %n: i32) attributes {pipe.turns, pipe.warpgroups = 2 : i32} {
  scf.for %i = %n to %n step %n : i32 {
    %0 = pipe.mma %s, %s : !slot, !slot -> !pending
    %1 = pipe.mma %s, %s : !slot, !slot -> !pending
    %2 = pipe.await %0 : !pending
    %3 = pipe.mma %s, %s : !slot, !slot -> !pending
  }
  return
}
