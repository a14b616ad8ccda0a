// RUN: kiln-opt %s --cpu-convert-to-llvm | FileCheck %s

// No operation gains a fast-math flag, and the driver's note stays on the function.
// CHECK-LABEL: llvm.func @kernel
// CHECK-SAME: kiln.launch = "{}"
// CHECK:      llvm.cond_br
// CHECK:      llvm.fadd %arg0, %arg0 : vector<8xf32>
// CHECK:      llvm.intr.fmuladd
func.func @kernel(%x: vector<8xf32>, %c: i1, %to: !llvm.ptr) attributes {kiln.launch = "{}"} {
  scf.if %c {
    %twice = arith.addf %x, %x : vector<8xf32>
    %sum = vector.fma %x, %x, %twice : vector<8xf32>
    llvm.store %sum, %to : vector<8xf32>, !llvm.ptr
  }
  return
}
