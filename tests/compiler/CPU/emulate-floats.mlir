// RUN: kiln-opt %s --cpu-emulate-floats | FileCheck %s --implicit-check-not=f16

// CHECK-LABEL: @moves_bits
// CHECK: %[[ONE:.*]] = arith.constant dense<15360> : vector<8xi16>
// CHECK: %[[X:.*]] = llvm.load %arg0 : !llvm.ptr -> vector<8xi16>
// CHECK: arith.select %arg1, %[[X]], %[[ONE]] : vector<8xi16>
func.func @moves_bits(%p: !llvm.ptr, %c: i1) {
  %one = arith.constant dense<1.0> : vector<8xf16>
  %x = llvm.load %p : !llvm.ptr -> vector<8xf16>
  %y = arith.select %c, %x, %one : vector<8xf16>
  llvm.store %y, %p : vector<8xf16>, !llvm.ptr
  return
}

// Each step is rounded on its own.
// CHECK-LABEL: @computes_in_f32
// CHECK: arith.mulf {{.*}} : f32
// CHECK: arith.trunci {{.*}} : i32 to i16
// CHECK: arith.addf {{.*}} : f32
// CHECK: arith.trunci {{.*}} : i32 to i16
func.func @computes_in_f32(%p: !llvm.ptr) {
  %x = llvm.load %p : !llvm.ptr -> bf16
  %square = arith.mulf %x, %x : bf16
  %y = arith.addf %square, %x : bf16
  llvm.store %y, %p : bf16, !llvm.ptr
  return
}
