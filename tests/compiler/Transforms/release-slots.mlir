// RUN: kiln-opt %s --release-slots | FileCheck %s

!half = tensor<64x64xf16>
!sums = tensor<64x64xf32>
!ring = !pipe.ring<!half>
!slot = !pipe.slot<!half>
!pending = !pipe.pending<!sums>
!view = !tile.view<f16, 2>

// CHECK-LABEL: func.func @on_every_path
// CHECK:       %[[OUTER:.*]] = pipe.fetch
// CHECK:       scf.if
// CHECK-NEXT:    scf.for
// CHECK-NEXT:      %[[INNER:.*]] = pipe.fetch
// CHECK-NEXT:      pipe.mma
// CHECK-NEXT:      pipe.await
// CHECK-NEXT:      pipe.release %[[INNER]]
// CHECK-NEXT:    }
// CHECK-NEXT:    pipe.release %[[OUTER]]
// CHECK-NEXT:    pipe.barrier
// CHECK-NEXT:  } else {
// CHECK-NEXT:    pipe.release %[[OUTER]]
// CHECK-NOT:   pipe.release
func.func @on_every_path(%a: !ring, %b: !ring, %v: !view, %any: i1, %n: i32) {
  %outer = pipe.fetch %a, %v[%n, %n] axes [0, 1] : !view, !ring
  scf.if %any {
    scf.for %i = %n to %n step %n : i32 {
      %inner = pipe.fetch %b, %v[%i, %n] axes [0, 1] : !view, !ring
      %0 = pipe.mma %outer, %inner : !slot, !slot -> !pending
      %1 = pipe.await %0 : !pending
    }
    pipe.barrier
  } else {
    pipe.barrier
  }
  return
}

// CHECK-LABEL: func.func @read
// CHECK-NEXT:  %[[SLOT:.*]] = pipe.fetch
// CHECK-NEXT:  pipe.read
// CHECK-NEXT:  pipe.release %[[SLOT]]
func.func @read(%a: !ring, %v: !view, %n: i32) {
  %slot = pipe.fetch %a, %v[%n, %n] axes [0, 1] : !view, !ring
  %0 = pipe.read %slot : !slot -> !half
  return
}

// A slot that is handed on is released by whoever has it last.
// CHECK-LABEL: func.func @carried
// CHECK-NEXT:  pipe.fetch
// CHECK-NEXT:  %[[LAST:.*]] = scf.for {{.*}} iter_args(%[[HELD:.*]] = %
// CHECK-NEXT:    pipe.mma
// CHECK-NEXT:    pipe.await
// CHECK-NEXT:    pipe.release %[[HELD]]
// CHECK-NEXT:    pipe.fetch
// CHECK-NEXT:    scf.yield
// CHECK-NEXT:  }
// CHECK-NEXT:  pipe.release %[[LAST]]
func.func @carried(%a: !ring, %v: !view, %n: i32) {
  %first = pipe.fetch %a, %v[%n, %n] axes [0, 1] : !view, !ring
  %last = scf.for %i = %n to %n step %n iter_args(%held = %first) -> !slot : i32 {
    %0 = pipe.mma %held, %held : !slot, !slot -> !pending
    %1 = pipe.await %0 : !pending
    %next = pipe.fetch %a, %v[%i, %n] axes [0, 1] : !view, !ring
    scf.yield %next : !slot
  }
  return
}
