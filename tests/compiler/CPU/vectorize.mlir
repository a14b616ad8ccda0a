// RUN: kiln-opt %s --split-input-file --cpu-vectorize | FileCheck %s --implicit-check-not=tensor

module attributes {cpu.processor = "x86-64-v3"} {
  // CHECK-LABEL: @one_loop_nest
  // CHECK:      scf.for %{{.*}} to %c5_i64
  // CHECK:        scf.for %{{.*}} to %c20_i64{{.*}} step %c8_i64
  // CHECK:          %[[X:.*]] = llvm.load %{{.*}} -> vector<8xf32>
  // CHECK:          %[[ONE:.*]] = llvm.load %{{.*}} -> f32
  // CHECK-NEXT:     %[[ALL:.*]] = vector.broadcast %[[ONE]]
  // CHECK-NEXT:     %[[DIFFERENCE:.*]] = arith.subf %[[X]], %[[ALL]] : vector<8xf32>
  // CHECK-NEXT:     %[[Y:.*]] = math.exp2 %[[DIFFERENCE]]
  // CHECK:          llvm.store %[[Y]]
  // CHECK-NOT:  scf.for
  func.func @one_loop_nest(%from: !llvm.ptr, %perRow: !llvm.ptr, %to: !llvm.ptr) {
    %x = cpu.read %from : tensor<5x20xf32>
    %vector = cpu.read %perRow : tensor<5xf32>
    %column = tile.expand %vector axis 1 : tensor<5xf32> -> tensor<5x1xf32>
    %wide = tile.broadcast %column : tensor<5x1xf32> -> tensor<5x20xf32>
    %difference = arith.subf %x, %wide : tensor<5x20xf32>
    %y = math.exp2 %difference : tensor<5x20xf32>
    cpu.write %y, %to : tensor<5x20xf32>
    return
  }
}

// -----

module attributes {cpu.processor = "x86-64-v4"} {
  // Thirteen rows take three blocks: two of five rows of four registers, and one of three.
  // CHECK-LABEL: @blocked_dot
  // CHECK:          %{{.*}}:20 = scf.for %{{.*}} to %c9_i64
  // CHECK-COUNT-20:   vector.fma {{.*}} : vector<16xf32>
  // CHECK-NEXT:       scf.yield
  // CHECK:          %{{.*}}:12 = scf.for %{{.*}} to %c9_i64
  // CHECK-COUNT-12:   vector.fma
  // CHECK-NEXT:       scf.yield
  func.func @blocked_dot(%left: !llvm.ptr, %right: !llvm.ptr, %to: !llvm.ptr) {
    %a = cpu.read %left : tensor<13x9xf32>
    %b = cpu.read %right : tensor<9x128xf32>
    %c = cpu.dot %a, %b : tensor<13x9xf32>, tensor<9x128xf32> -> tensor<13x128xf32>
    cpu.write %c, %to : tensor<13x128xf32>
    return
  }
}

// -----

module attributes {cpu.processor = "x86-64-v3"} {
  // CHECK-LABEL: @gather_of_rows
  // CHECK-NOT:   masked.gather
  // CHECK:       llvm.load %{{.*}} -> vector<8xf32>
  // CHECK-NOT:   masked.gather
  func.func @gather_of_rows(%data: !llvm.ptr, %from: !llvm.ptr, %to: !llvm.ptr, %n: i32, %s: i64) {
    %view = cpu.view %data extents[%n, %n] strides[%s, %s] : !tile.view<f32, 2>
    %ids = cpu.read %from : tensor<5xi32>
    %rows = tile.load %view[%n, %n] axes [1] pick (%ids : tensor<5xi32>) on [0]
        : !tile.view<f32, 2> -> tensor<5x16xf32>
    cpu.write %rows, %to : tensor<5x16xf32>
    return
  }
}
