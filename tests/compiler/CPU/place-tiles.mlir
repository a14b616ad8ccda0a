// RUN: kiln-opt %s --cpu-place-tiles | FileCheck %s

// A diamond with one consumer is fused whole.
// CHECK-LABEL: @fuses
// CHECK-NOT: cpu.buffer
// CHECK:     tile.store
func.func @fuses(%out: !tile.view<i32, 1>, %i: i32) {
  %x = tile.arange : tensor<80xi32>
  %square = arith.muli %x, %x : tensor<80xi32>
  %left = arith.addi %square, %x : tensor<80xi32>
  %both = arith.xori %left, %square : tensor<80xi32>
  tile.store %both, %out[%i] axes [0] : tensor<80xi32>, !tile.view<i32, 1>
  return
}

// CHECK-LABEL: @computes_once
// CHECK:      %[[SHARED:.*]] = arith.muli
// CHECK-NEXT: %[[BUFFER:.*]] = cpu.buffer tensor<3xi32>
// CHECK-NEXT: cpu.write %[[SHARED]], %[[BUFFER]]
// CHECK:      %[[INVARIANT:.*]] = arith.addi
// CHECK-NEXT: cpu.buffer
// CHECK-NEXT: cpu.write %[[INVARIANT]]
// CHECK:      scf.for
func.func @computes_once(%out: !tile.view<i32, 1>, %i: i32) {
  %x = tile.arange : tensor<3xi32>
  %shared = arith.muli %x, %x : tensor<3xi32>
  tile.store %shared, %out[%i] axes [0] : tensor<3xi32>, !tile.view<i32, 1>
  %invariant = arith.addi %shared, %x : tensor<3xi32>
  scf.for %j = %i to %i step %i : i32 {
    tile.store %invariant, %out[%j] axes [0] : tensor<3xi32>, !tile.view<i32, 1>
  }
  return
}

// CHECK-LABEL: @branches_without_copying
// CHECK:      %[[LOADED:.*]] = cpu.buffer
// CHECK:      %[[CHOSEN:.*]] = scf.if %{{.*}} -> (!llvm.ptr)
// CHECK:      } else {
// CHECK-NEXT:   scf.yield %[[LOADED]]
// CHECK:      cpu.read %[[CHOSEN]]
func.func @branches_without_copying(%v: !tile.view<f32, 1>, %out: !tile.view<f32, 1>, %i: i32,
                                    %c: i1) {
  %x = tile.load %v[%i] axes [0] : !tile.view<f32, 1> -> tensor<3xf32>
  %y = scf.if %c -> tensor<3xf32> {
    %negated = arith.negf %x : tensor<3xf32>
    scf.yield %negated : tensor<3xf32>
  } else {
    scf.yield %x : tensor<3xf32>
  }
  tile.store %y, %out[%i] axes [0] : tensor<3xf32>, !tile.view<f32, 1>
  return
}

// Both values are set aside before either carried buffer is overwritten.
// CHECK-LABEL: @swaps
// CHECK:      %[[A:.*]] = cpu.buffer
// CHECK:      %[[B:.*]] = cpu.buffer
// CHECK:      scf.while (%{{.*}} = %[[A]], %{{.*}} = %[[B]])
// CHECK:      } do {
// CHECK:        %[[ASIDE_A:.*]] = cpu.buffer
// CHECK:        %[[NEXT_A:.*]] = cpu.read %[[ASIDE_A]]
// CHECK:        %[[ASIDE_B:.*]] = cpu.buffer
// CHECK:        %[[NEXT_B:.*]] = cpu.read %[[ASIDE_B]]
// CHECK-NEXT:   cpu.write %[[NEXT_A]], %[[A]]
// CHECK-NEXT:   cpu.write %[[NEXT_B]], %[[B]]
// CHECK-NEXT:   scf.yield %[[A]], %[[B]]
!ints = tensor<3xi32>
func.func @swaps(%out: !tile.view<i32, 1>, %i: i32) {
  %x = tile.arange : !ints
  %zero = arith.constant dense<0> : !ints
  %last:2 = scf.while (%a = %x, %b = %zero) : (!ints, !ints) -> (!ints, !ints) {
    %above = arith.cmpi sgt, %a, %b : !ints
    %any = tile.any_row %above : tensor<3xi1>
    scf.condition(%any) %a, %b : !ints, !ints
  } do {
  ^bb0(%a: !ints, %b: !ints):
    scf.yield %b, %a : !ints, !ints
  }
  tile.store %last#0, %out[%i] axes [0] : !ints, !tile.view<i32, 1>
  return
}
