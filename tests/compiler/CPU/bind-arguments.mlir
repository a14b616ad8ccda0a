// RUN: kiln-opt %s --cpu-bind-arguments | FileCheck %s

// The view is aligned after the scalar, and the counter's address comes last. Rows of 3 are padded
// to 8, so each buffer takes 5 * 8 * 4 bytes, rounded up to 192.
// CHECK-LABEL: func.func @kernel(%arg0: !llvm.ptr, %arg1: !llvm.ptr)
// CHECK-SAME:  shared_bytes\22:384
// CHECK:       llvm.getelementptr inbounds %arg0[0]
// CHECK:       llvm.getelementptr inbounds %arg0[16]
// CHECK-NEXT:  %[[EXTENT:.*]] = llvm.load %{{.*}} -> i32
// CHECK:       llvm.getelementptr inbounds %arg0[8]
// CHECK:       cpu.view %{{.*}} extents[%[[EXTENT]]] strides[%c1_i64]
// CHECK-NEXT:  llvm.getelementptr inbounds %arg0[32]
// CHECK-NEXT:  %[[COUNTER:.*]] = llvm.load
// CHECK:       %[[COUNT:.*]] = arith.maxsi %[[EXTENT]]
// CHECK:       scf.while
// CHECK:         %[[TICKET:.*]] = llvm.atomicrmw add %[[COUNTER]]
// CHECK:         arith.cmpi ult, %[[TICKET]], %[[COUNT]]
// CHECK:         llvm.getelementptr %arg1[%c0_i64]
// CHECK:         scf.if %true
// CHECK:           llvm.getelementptr %arg1[%c192_i64]
module attributes {cpu.processor = "x86-64-v3"} {
  func.func @kernel(%scale: f32 {tile.name = "scale"}, %v: !tile.view<f32, 1> {tile.name = "v"}) {
    %count = tile.extent %v axis 0 : !tile.view<f32, 1>
    tile.tickets %count {
    ^bb0(%ticket: i32):
      %first = cpu.buffer tensor<5x3xf32>
      %needed = arith.constant true
      tile.skip_ticket_unless %needed
      %second = cpu.buffer tensor<5x3xf32>
    }
    return
  }
}
